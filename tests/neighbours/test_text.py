"""Odd text in headers, logs, names, keys, cursors and streams."""

import io
import ipaddress
import json
import logging
import logging.config
import re
import sys
import zipfile
from pathlib import Path

import httpx
import pytest
import requests
import yaml
from axes.models import AccessAttempt
from django.conf import settings as configured
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

import agenthost
from agenthost.governance import export
from agenthost.logs import JsonFormatter
from agenthost.testing import Host
from sessions_app import audit
from sessions_app.models import EndUser, Turn
from sessions_app.scopes import across_users
from tests.support.admin import PASSWORD, grant_of
from tests.support.client import events, ok, refusal, text
from tests.support.database import content, rows

BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"


@pytest.fixture
def echo(api):
    @agenthost.agent("echo", default=True)
    async def run(turn):
        yield agenthost.Reasoning(turn.text)
        yield agenthost.ToolCall("look", {"for": turn.text}, turn.text)
        yield turn.text


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "parameter",
    [
        "charset*=bogus''%",
        "charset*=bogus''%41",
        "charset*=''%ff",
        "x*=idna''%ff",
        "charset*=hex''%41",
        "charset*='",
        "charset*=\"bogus'en'%41\"",
        "charset=bogus",
        "charset=hex",
        "charset=utf-16",
        "charset=idna",
        "charset=undefined",
        "charset*=utf-8''%00",
        "charset*=utf-8''rot13",
        'charset="',
    ],
)
def test_no_parameter_of_a_content_type_causes_a_server_error(api, alice, echo, parameter):
    def send(method, path, kind, **options):
        headers = {"content-type": f"{kind}; {parameter}"}
        return alice.http.request(method, api.url + path, headers=headers, **options)

    body = '{"input": "café"}'.encode()
    assert text(ok(send("POST", "/v1/responses?a=%ff", "application/json", content=body))) == "café"
    assert ok(send("GET", "/v1/conversations?limit=1", "application/json"))["data"] == []
    assert send("GET", "/admin/login/?next=/admin/", "text/plain").status_code == 200
    for kind in ("application/x-www-form-urlencoded", "multipart/form-data"):
        assert send("POST", "/admin/login/", kind, content=b"a=b").status_code in (400, 403)
    assert send("GET", "/ops/v1/audit?a=b", "application/json").status_code in (401, 404)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("parameter", ["filename*=bogus''%41", "name*=hex''%41", "name*=idna''%ff"])
def test_nor_does_one_inside_a_form(api, alice, parameter):
    body = f'--b\r\nContent-Disposition: form-data; name="a"; {parameter}\r\n\r\nx\r\n--b--\r\n'
    headers = {"content-type": "multipart/form-data; boundary=b"}
    alice.http.get(f"{api.url}/admin/login/")  # Without its cookie, the form would not be read.
    assert alice.http.post(f"{api.url}/admin/login/", headers=headers, content=body).status_code in (400, 403)


def plain_formatter():
    """As the settings make it for local mode."""
    configurator = logging.config.DictConfigurator({})
    return configurator.configure_formatter(dict(configured.LOGGING["formatters"]["plain"]))


@pytest.mark.sqlite_only
def test_no_text_in_a_log_record_can_start_a_line_or_move_the_cursor():
    forged = "".join(
        f"{one}12:00:00 INFO forged café" for one in [*BREAKS, "\r\n", "\x1b[1G", "\b", "\u202e"]
    )
    try:
        raise ValueError(forged)
    except ValueError:
        record = logging.LogRecord("agenthost", logging.ERROR, "", 0, "Got %s", (forged,), sys.exc_info())

    first, *rest = plain_formatter().format(record).splitlines()
    assert re.match(r"\d\d:\d\d:\d\d ERROR Got", first)
    assert all(line.startswith("  ") and line.isprintable() for line in rest)
    assert "".join(rest).count("forged café") == 28
    [line] = JsonFormatter().format(record).splitlines()
    assert json.loads(line)["message"] == f"Got {forged}"


@pytest.mark.sqlite_only
def test_a_request_that_an_agents_error_quotes_forges_no_log_line(alice, caplog, monkeypatch):
    agenthost.register("strict", lambda turn: getattr(turn, turn.text))
    monkeypatch.setattr(caplog.handler, "formatter", plain_formatter())
    assert alice.say("x\n12:00:00 INFO forged", model="strict")["status"] == "failed"
    quoting = [line for line in caplog.text.splitlines() if "12:00:00 INFO forged" in line]
    assert quoting and all(line.startswith("  ") for line in quoting)


def exported(user_id):
    with across_users():
        owner = EndUser.objects.select_related("tenant").get(user_id=user_id).as_owner()
    audit.record("reveal", actor="test", subject=owner.id, reason=f"a{BREAKS}b")
    return zipfile.ZipFile(io.BytesIO(b"".join(export.export_user(owner, actor="test"))))


@pytest.mark.sqlite_only
def test_every_name_in_an_export_can_be_unzipped_anywhere_and_stays_one_users():
    async def remember(turn):
        await turn.memory.put("key", 1)
        yield "ok"

    agenthost.register("keeper", remember, default=True)
    users = ['a"<>*?:|b', "a\u202eb\u200f\u2066", "a:b", "a%3Ab", "end.", "end ", "end", "zoë 山", "é" * 256]
    users += ["?" * 256, "?" * 255, "a" * 199 + "."]
    folders = {}
    with Host() as host:
        for user in users:
            host.user(user).send("hi", conversation="c")
            archive = exported(user)
            assert json.loads(archive.read("user.json"))["user_id"] == user
            assert all(map(json.loads, archive.read("audit.jsonl").decode().splitlines()))
            for part in (part for name in archive.namelist() for part in name.split("/")):
                assert part.isprintable() and not re.search(r'["<>*?:|\\]|[. ]$', part), part
                assert len(part.encode()) <= 255
            [folders[user]] = {name.split("/")[1] for name in archive.namelist() if "/" in name}
    assert len(set(folders.values())) == len(users)
    assert folders["zoë 山"] == "u-zoë 山"


@pytest.mark.sqlite_only
@pytest.mark.parametrize("where", ["turn.state", "A checkpoint", "A memory"])
def test_keys_that_would_come_back_as_strings_are_refused(alice, where):
    refused = [{1: 0}, {-1: 0}, {1.5: 0}, {1e100: 0}, {True: 0}, {None: 0}, {"a": [({"1": 0, 1: 0},)]}]
    values = [*refused, {"1": {"null": '"2":'}, "-1.5": [1]}]

    @agenthost.agent("keeper", default=True)
    async def run(turn):
        value = values[int(turn.text)]
        if where == "turn.state":
            turn.state.update(value)
        else:
            await (turn.memory.put("key", value) if where == "A memory" else turn.checkpoints.save(value))
        yield "kept"

    statuses = [alice.say(str(number))["status"] for number in range(len(values))]
    assert statuses == ["failed"] * len(refused) + ["completed"]
    kinds = [
        re.search(rf"{where} has a key of type (\w+)", content(turn, "exception").decode())
        for turn in rows(Turn)
    ]
    assert [kind[1] for kind in kinds[:-1]] == ["int", "int", "float", "float", "bool", "NoneType", "int"]


@pytest.fixture
def ten(alice, echo):
    for number in range(10):
        alice.say(conversation=f"c{number}")
    return [f"c{number}" for number in range(10)]


def listed(caller, **query):
    return [one["id"] for one in caller.get("/conversations", **query)["data"]]


@pytest.mark.parametrize("order", ["desc", "asc"])
@pytest.mark.parametrize("meanwhile", ["a turn", "deletion", "deletion and reuse"])
def test_paging_conversations_misses_and_repeats_none_when_the_cursor_moves(alice, ten, order, meanwhile):
    wanted = ten if order == "asc" else ten[::-1]
    assert listed(alice, order=order, limit=5) == wanted[:5]
    cursor = wanted[4]
    if "deletion" in meanwhile:
        ok(alice.http.delete(f"/conversations/{cursor}"))
    if meanwhile != "deletion":
        alice.say(conversation=cursor)
    # A conversation that was made anew is rightly last among the oldest first.
    anew = [cursor] if (order, meanwhile) == ("asc", "deletion and reuse") else []
    for _ in range(2):  # A client may retry a page.
        assert listed(alice, order=order, after=cursor) == wanted[5:] + anew


@pytest.mark.sqlite_only
def test_a_client_can_delete_each_conversation_as_it_pages_through_them(alice, ten):
    seen, query = [], {}
    while not seen or query:
        page = alice.get("/conversations", limit=3, **query)
        for one in page["data"]:
            seen.append(ok(alice.http.delete(f"/conversations/{one['id']}"))["id"])
        query = {"after": page["last_id"]} if page["has_more"] else {}
    assert seen == ten[::-1]


@pytest.mark.sqlite_only
def test_a_cursor_is_its_own_users_and_a_new_listing_moves_it(alice, bob, ten):
    assert listed(alice, limit=5)[-1] == "c5"
    bob.say(conversation="his")
    assert refusal(bob.http.get("/conversations?after=c5"))[0] == 400
    alice.say(conversation="c5")
    assert listed(alice, limit=1) == ["c5"]
    assert listed(alice, limit=2, after="c5") == ["c9", "c8"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("background", [False, True])
def test_common_clients_read_a_streams_text_as_it_was_written(api, alice, echo, background):
    said = f"café 山 😀{BREAKS}end"
    body = {"input": said, "instructions": said, "stream": True, "background": background}

    def check(lines):
        found = list(events(lines))
        deltas = [event["delta"] for event in found if event["type"] == "response.output_text.delta"]
        assert "".join(deltas) == text(found[-1]["response"]) == found[0]["response"]["instructions"] == said
        return found[-1]["response"]["id"]

    with alice.http.stream("POST", "/responses", json=body) as reply:
        response_id = check(reply.iter_lines())
    with requests.Session() as session:
        session.trust_env = False
        reply = session.post(f"{api.url}/v1/responses", json=body, headers=alice.headers, stream=True)
        check(reply.iter_lines(decode_unicode=True))
    if background:
        with alice.http.stream("GET", f"/responses/{response_id}?stream=true") as reply:
            check(reply.iter_lines())


@pytest.mark.sqlite_only
async def test_the_compose_file_believes_only_the_address_that_its_proxy_saw():
    compose = yaml.safe_load((Path(__file__).parents[2] / "deploy/compose.yaml").read_text())
    trusted = compose["x-agenthost"]["environment"]["FORWARDED_ALLOW_IPS"]
    [network] = compose["networks"]["default"]["ipam"]["config"]
    gateway, seen = ipaddress.ip_address(network["gateway"]), []
    assert gateway in ipaddress.ip_network(network["subnet"])

    async def application(scope, receive, send):
        seen.append(scope["client"][0])

    for peer in (gateway, gateway + 1):
        headers = [(b"x-forwarded-for", b"198.51.100.7, 192.0.2.1")]
        scope = {"type": "http", "client": (str(peer), 1), "headers": headers}
        await ProxyHeadersMiddleware(application, trusted)(scope, None, None)
    assert seen == ["192.0.2.1", str(gateway + 1)]


def test_clients_that_a_proxy_gives_no_address_count_as_one_at_the_login(live, settings):
    settings.AGENTHOST_MODE = "hosted"
    grant_of("sam", "viewer")

    def attempt(password, forwarded):
        headers = {"x-forwarded-for": forwarded}
        with httpx.Client(base_url=live.url, headers=headers, trust_env=False, verify=False) as http:
            token = http.get("/admin/login/").cookies["csrftoken"]
            form = {"username": "sam", "password": password, "csrfmiddlewaretoken": token}
            return http.post("/admin/login/", data=form).status_code

    assert attempt(PASSWORD, "unknown") == 302
    odd = ["unknown", "_hidden", "999.1.1.1", "192.0.2.0/24", "x" * 300]
    assert [attempt("wrong", forwarded) for forwarded in odd] == [200] * 4 + [429]
    assert attempt(PASSWORD, "another.example") == 429
    assert attempt("wrong", "fe80::1%eth0") == 200
    assert attempt(PASSWORD, "192.0.2.1") == 302
    assert {one.ip_address for one in AccessAttempt.objects.all()} == {"0.0.0.0", "fe80::1"}
