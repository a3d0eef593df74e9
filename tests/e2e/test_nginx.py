"""Two instances behind a real nginx, with a 10-second idle limit and no stickiness."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import Caller, events, refusal, text
from tests.support.database import new_key
from tests.support.processes import Process
from tests.support.servers import free_port, listening, need, wait_until

CONFIG = """
daemon off; master_process off; pid {folder}/nginx.pid;
events {{}}
http {{
    access_log off;
    {temporary_paths}
    upstream agenthost {{ server 127.0.0.1:{one}; server 127.0.0.1:{other}; }}
    server {{
        listen 127.0.0.1:{port}{tls};
        location / {{
            proxy_pass http://agenthost;
            {directives}
            proxy_read_timeout {read_seconds}s;
            add_header x-instance $upstream_addr always;
        }}
    }}
}}
"""
AS_IN_THE_MANUAL = """
    proxy_http_version 1.1;
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-Proto $scheme;
    proxy_set_header X-Forwarded-For $remote_addr;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection $http_connection;
    client_max_body_size 513m;
    proxy_request_buffering off;
"""


def start_nginx(site, one, other, directives=AS_IN_THE_MANUAL, certificate=None, read_seconds=10):
    port, folder = free_port(), site.folder
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    config = folder / "nginx.conf"
    config.write_text(
        CONFIG.format(
            folder=folder,
            temporary_paths=paths,
            one=one.port,
            other=other.port,
            port=port,
            tls=f" ssl; ssl_certificate {certificate}; ssl_certificate_key {certificate}"
            if certificate
            else "",
            directives=directives,
            read_seconds=read_seconds,
        )
    )
    command = [need("nginx"), "-c", config, "-e", "stderr"]
    site.processes.append(Process(command, os.environ, folder / "nginx.log", port=port))
    wait_until(lambda: listening(port), what="nginx")
    return f"{'https' if certificate else 'http'}://127.0.0.1:{port}"


@pytest.mark.e2e
@pytest.mark.postgresql_only
def test_streams_survive_silence_and_move_between_instances(site, redis, settings):
    site.env |= {"CELERY_BROKER_URL": redis.url, "AGENTHOST_LEASE_SECONDS": "30"}
    site.env |= {"AGENTHOST_MODE": "hosted", "AGENTHOST_SECRET_KEY": settings.SECRET_KEY}
    site.worker()
    alice = Caller(start_nginx(site, site.serve(), site.serve()), "alice", key=new_key())
    body = {"model": "silent", "input": "30", "stream": True}

    with alice.http.stream("POST", "/responses", json={**body, "background": True}) as dropped:
        seen = list(itertools.islice(events(dropped.iter_lines()), 6))
    path = f"/responses/{seen[0]['response']['id']}?stream=true&starting_after=5"
    with alice.http.stream("GET", path) as resumed, ThreadPoolExecutor() as pool:
        foreground = pool.submit(alice.stream, "30", model="silent")
        seen += events(resumed.iter_lines())

    assert dropped.headers["x-instance"] != resumed.headers["x-instance"]
    for stream in (seen, foreground.result()):
        assert [event["sequence_number"] for event in stream] == list(range(len(stream)))
        assert (stream[-1]["type"], text(stream[-1]["response"])) == ("response.completed", "before after")


@pytest.mark.e2e
@pytest.mark.sqlite_only
@pytest.mark.parametrize("directives", [AS_IN_THE_MANUAL, "", "proxy_set_header Host localhost;"])
def test_local_mode_refuses_what_nginx_forwards(site, directives):
    server = site.serve(AGENTHOST_AGENTS="agenthost.demo")
    server.user("alice").say("private", conversation="c")

    reply = Caller(start_nginx(site, server, server, directives), "alice").http.get("/conversations/c/items")

    assert refusal(reply) == (403, "not_local")
