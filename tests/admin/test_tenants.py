"""A tenant's name, its policy from a stale page, and the names of agents that operators type."""

import pytest
from django.core.management import CommandError

import agenthost
from agenthost.agents import registry
from agenthost.governance import erasure, policy
from sessions_app.models import Price, Tenant
from tests.governance.people import BY, command, tenant
from tests.support.admin import audited, path_of, words
from tests.support.database import new_key
from tests.support.forms import fields_of, open_form

pytestmark = pytest.mark.sqlite_only


@pytest.fixture(autouse=True)
def agents():
    for name in ("support", "refunds"):
        agenthost.agent(name)(lambda turn: "Fine.")


@pytest.fixture
def form():
    return path_of("tenant_policy", {"tenant_id": tenant().id})


def test_an_old_policy_page_saves_only_what_was_changed_on_it(admin, form):
    send = open_form(admin, form)
    since = {"suspended": True, "suspended_agents": ["support"], "step_days": 3, "agents": ["support"]}
    policy.change(tenant(), since, **BY)

    retyped = fields_of(send(retention_days="0", suspended_agents="refunds", reason="Abuse."))
    page = admin.post(form, retyped | {"retention_days": "9"}, follow=True)

    assert "The policy is saved. The changes made since you opened the page are kept." in words(page)
    expected = since | {"retention_days": 9, "suspended_agents": ["refunds", "support"]}
    assert expected.items() <= policy.describe(tenant()).items()


@pytest.mark.parametrize(
    ("name", "before", "since", "typed", "said"),
    [
        ("retention_days", 30, [60], "10", "“Retention days” to 60"),
        ("suspended", True, [False, True], None, "“Suspended” to on"),
        ("suspended_agents", ["support"], [[], ["support"]], "", "“Suspended agents” to support"),
    ],
)
def test_a_value_that_both_changed_is_saved_only_after_a_warning(
    admin, form, name, before, since, typed, said
):
    policy.change(tenant(), {name: before}, **BY)
    send = open_form(admin, form)
    for value in since:
        policy.change(tenant(), {name: value}, **BY)

    page = send(**{name: typed})

    assert said in words(page, 409)
    assert getattr(tenant(), name) == since[-1]
    assert "The policy is saved" in words(admin.post(form, fields_of(page), follow=True))
    assert getattr(tenant(), name) != since[-1]


@pytest.mark.parametrize("typed", [{"suspended": "on"}, {"suspended_agents": "support"}])
def test_a_suspension_needs_a_reason(admin, form, typed):
    page = open_form(admin, form)(**typed)
    assert "Give a reason for the suspension" in words(page, 400)
    assert audited("policy.change") == []

    admin.post(form, fields_of(page) | {"reason": "Unpaid."})

    assert [bytes(entry.reason) for entry in audited("policy.change")] == [b"Unpaid."]


@pytest.mark.parametrize("field", ["suspended_agents", "agents", "agent"])
def test_the_admin_takes_an_unknown_agent_only_when_told_that_it_is_not_deployed(admin, form, field):
    path = path_of("price_set") if field == "agent" else form
    send = open_form(admin, path)
    rest = {"reason": "Why.", "input": "1", "output": "2"}

    assert "There is no agent called “payroll”" in words(send(**{field: "payroll"}, **rest), 400)
    assert "letters, digits" in words(send(**{field: "a/b"}, **rest), 400)
    page = send(**{field: "suport"}, **rest)
    assert "Did you mean “support”?" in words(page, 400)
    assert audited("policy.change") == audited("price.set") == []
    assert "is saved" in words(admin.post(path, fields_of(page) | {"not_deployed": "on"}, follow=True))


@pytest.mark.parametrize(
    "arguments",
    [
        "suspension add --agent suport",
        "suspension release --agent Support",
        "policy set --agents refunds,supprot",
        "prices set suport --input 1 --output 2",
        "agents rename refunds suport",
    ],
)
def test_commands_refuse_a_misspelt_agent(alice, arguments):
    alice.say(model="refunds")
    with pytest.raises(CommandError, match="Did you mean “support”"):
        command(*arguments.split())


def test_the_operator_api_refuses_a_mistyped_agent_and_suggests_no_hidden_one(api):
    agenthost.agent("payroll", allow=lambda identity: False)(lambda turn: "Friday.")
    ops = api.user(None, key=new_key("default", operator=True)).http
    base = str(ops.base_url).replace("/v1", "/ops/v1").rstrip("/")

    replies = [
        ops.put(f"{base}/agents/payrol/suspension"),
        ops.patch(f"{base}/policy", json={"suspended_agents": ["nobody"]}),
        ops.patch(f"{base}/policy", json={"agents": ["suport"]}),
        ops.post(f"{base}/prices/suport", json={"input": "1", "output": "2"}),
    ]

    assert [reply.json()["error"]["code"] for reply in replies] == ["unknown_agent"] * 4
    assert "payroll" not in replies[0].text


def test_a_command_can_name_an_agent_that_it_cannot_know(alice):
    alice.say(model="support")
    command("policy", "set", "--agents", "support,supports,helpdesk")
    command("prices", "set", "support2", "--input", "1", "--output", "2")
    registry.agents.clear()  # As without AGENTHOST_AGENTS.
    command("suspension", "add", "--agent", "refunds")

    assert (tenant().suspended_agents, Price.objects.get().agent) == (["refunds"], "support2")
    with pytest.raises(CommandError, match="Did you mean “support”"):
        command("suspension", "add", "--agent", "suport")


def test_two_swapped_letters_in_a_short_name_are_a_misspelling(alice):
    agenthost.agent("desk")(lambda turn: "Fine.")
    alice.say(model="desk")
    registry.agents.clear()
    with pytest.raises(CommandError, match="Did you mean “desk”"):
        command("suspension", "add", "--agent", "deks")


def test_a_refusal_calls_a_field_by_its_label(admin):
    send = open_form(admin, path_of("price_set"))
    assert "Input price must be a decimal" in words(send(agent="support", input="1,5", output="2"), 400)
    assert "First day must be a day" in words(send(agent="support", input="1", output="2", since="May"), 400)


def test_a_new_tenant_needs_a_name_of_its_own_but_old_twins_still_work(admin):
    send = open_form(admin, path_of("tenant_create"))
    for name in ("default", "Default"):
        page = send(name=name)
        assert "There is already a tenant called “default”" in words(page, 409)
        assert fields_of(page)["name"] == name
    with pytest.raises(CommandError, match="differ in more than case"):
        command("keys", "create", "--tenant", "DEFAULT")
    assert (Tenant.objects.count(), audited("tenant.create")) == (1, [])

    Tenant.objects.create(name="DEFAULT")
    command("keys", "create", "--tenant", "DEFAULT")
    assert tenant("DEFAULT").keys.count() == 1


def test_making_an_erased_tenant_again_says_that_its_suspension_ends(admin):
    assert "served again" not in words(open_form(admin, path_of("tenant_create"))(name="acme"))
    policy.suspend_tenant(tenant("acme"), True, **BY)
    erasure.erase_tenant(tenant("acme"), **BY)
    assert "served again" in words(open_form(admin, path_of("tenant_create"))(name="acme"))
