"""Backup and restore by the databases' own tools, which leave a stored release as it is."""

import os
import shlex
import shutil
import sqlite3
import subprocess
import uuid
from contextlib import closing


def new_database(postgres, folder):
    """The URL of an empty database."""
    name = f"copy_{uuid.uuid4().hex}"
    return postgres.create_database(name) if postgres else f"sqlite:///{folder}/{name}.sqlite3"


def back_up(postgres, url, path):
    if postgres:
        _run(postgres, f"pg_dump --enable-row-security --format=custom --file={path} {url}")
    else:
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
            database.execute("VACUUM INTO ?", [str(path)])


def restore(postgres, path, url):
    if postgres:
        _run(postgres, f"pg_restore --no-owner --single-transaction --dbname={url} {path}")
    else:
        shutil.copy(path, url.removeprefix("sqlite:///"))


def _run(postgres, command):
    program, *arguments = shlex.split(command)
    env = os.environ | {"PGOPTIONS": "-c agenthost.across_users=on"}
    subprocess.run([postgres.bin / program, *arguments], env=env, check=True)
