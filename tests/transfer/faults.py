"""Runs an agenthost command with one fault: python -m tests.transfer.faults FAULT COMMAND..."""

import os
import signal
import sys

import django


def die(*_, **__):
    """Only this process, so that its children are left to do their worst."""
    os.kill(os.getpid(), signal.SIGKILL)


def before(owner, name, action):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: (action(*args, **kwargs), original(*args, **kwargs))[1])


def within_the_script(action):
    """As pg_restore's rows go to psql, which is the second time that the script is read."""
    from agenthost.transfer import pg_script

    original, readings = pg_script.pieces, []

    def pieces(script):
        readings.append(script)
        for table, piece in original(script):
            chosen = len(readings) == 2 and table and piece and table.name == "sessions_app_item"
            yield table, action(piece) if chosen else piece

    pg_script.pieces = pieces


def inject(fault):
    from agenthost.transfer import copy, drafts, restore, sequences, tables

    def alter_a_value(target, _):
        with tables.transaction(target, write=True):
            tables.run(target, "UPDATE sessions_app_tenant SET created_at = '2001-01-01 00:00:00'")

    def die_among_the_tables(model, *_):
        if model._meta.db_table == "sessions_app_turn":
            die()

    match fault:
        case "kill before the rename":
            before(drafts, "publish", die)
        case "kill within the script":
            within_the_script(die)
        case "lose rows":
            within_the_script(lambda _: b"")
        case "kill before the finish":
            restore.reconcile = die
        case "kill among the tables":
            before(sequences, "carry", die_among_the_tables)
        case "alter a value":
            before(copy, "verify", alter_a_value)
        case _:
            raise ValueError(fault)


def main():
    from agenthost import cli

    os.environ["DJANGO_SETTINGS_MODULE"] = cli.SETTINGS
    django.setup()
    inject(sys.argv.pop(1))
    cli.main()


if __name__ == "__main__":
    main()
