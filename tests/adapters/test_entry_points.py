"""Which adapter an object gets, and what a broken one can and cannot break."""

import subprocess
import sys

import pytest

import agenthost
from tests.support.client import text

pytestmark = pytest.mark.sqlite_only
HERE = __name__


class Fixed(agenthost.Adapter):
    def __init__(self, thing=None, may_store=False, /, reply="Fixed."):
        self.reply = f"{reply} {may_store}"

    async def run(self, turn):
        yield self.reply


def of_module(module, *bases, **attributes):
    return type("Thing", bases, {"__module__": module, **attributes})


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, entries, **modules):
        (metadata := tmp_path / package / f"{package}-1.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[agenthost.adapters]\n{entries}\n")
        for name, code in modules.items():
            (metadata.parent / f"{name}.py").write_text(code)
        monkeypatch.syspath_prepend(metadata.parent)

    return install


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("acme", of_module("acme")),
        ("acme", of_module("acme.bots.chat")),
        ("acme.bots", of_module("mine", of_module("acme.bots"))),
        ("think+act", of_module("mine", think=None, act=None)),
    ],
)
def test_an_entry_points_name_says_what_it_serves(alice, install, name, kind):
    install("acme", f"{name} = {HERE}:Fixed")
    agenthost.register("direct", kind(), reply="Hi.", allow_stored_output=True)
    agenthost.register("built", lambda: kind())

    assert [text(alice.say(model=model)) for model in ("direct", "built")] == ["Hi. True", "Fixed. False"]


@pytest.mark.parametrize("kind", [of_module("acmeish"), of_module("mine", think=None), of_module("agents")])
def test_a_near_match_is_no_agent(install, kind):
    install("acme", f"acme = {HERE}:Fixed\nthink+act = {HERE}:Fixed")
    with pytest.raises(agenthost.RegistrationError, match="whose adapter is installed"):
        agenthost.register("thing", kind())


def test_an_adapter_can_be_registered_as_it_is(alice):
    agenthost.register("fixed", Fixed())
    with pytest.raises(agenthost.RegistrationError, match="an Adapter has no option 'reply'"):
        agenthost.register("other", Fixed(), reply="Hi.")

    assert text(alice.say(model="fixed")) == "Fixed. False"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("absent:adapt", "cannot be loaded .*No module named 'absent'"),
        ("raising:adapt", "cannot be loaded .*ZeroDivisionError"),
        ("json:absent", "cannot be loaded .*AttributeError"),
        ("needing:adapt", r"Install agenthost with the extra \[langgraph\]"),
        ("json", "must be a class or function"),
        ("operator:is_", "gives an agenthost.Adapter"),
    ],
)
def test_a_broken_adapter_is_named_when_it_is_needed_and_breaks_no_other(alice, install, value, cause):
    install("broken", f"broken = {value}", raising="1 / 0", needing="import langgraph.absent")
    install("acme", f"acme = {HERE}:Fixed")
    agenthost.register("sound", of_module("acme")())

    with pytest.raises(agenthost.RegistrationError, match=f"{value} of the package broken .*{cause}"):
        agenthost.register("broken", of_module("broken")())
    assert text(alice.say(model="sound")) == "Fixed. False"


def test_malformed_metadata_breaks_no_other_adapter(install, caplog):
    install("acme", f"acme = {HERE}:Fixed")
    install("garbled", "not an entry point")
    agenthost.register("sound", of_module("acme")())

    assert "the package garbled cannot be read" in caplog.text


def test_two_adapters_for_one_framework_are_refused(install):
    install("first", f"acme = {HERE}:Fixed")
    install("second", "acme = other:adapt")
    with pytest.raises(agenthost.RegistrationError, match=r"package second and .* package first"):
        agenthost.register("thing", of_module("acme")())


@pytest.mark.e2e
def test_a_plain_agent_imports_no_framework_and_no_django():
    program = """
import functools, sys, agenthost, agenthost.adapters
agenthost.register("function", lambda turn: "Hi.")
agenthost.register("object", functools.partial(lambda reply, turn: reply, "Hi."))
heavy = {"agent_framework", "agents", "django", "langgraph", "mcp", "openai", "pydantic_ai"}
print(*heavy & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
