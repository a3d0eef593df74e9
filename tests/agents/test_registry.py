import pytest

import agenthost
from tests.support.client import text

pytestmark = pytest.mark.sqlite_only


def agent(turn):
    return "Hi."


def no_turn():
    yield "Hi."


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((agent,), {}, "needs a name"),
        (("", agent), {}, "needs a name"),
        (("a/b", agent), {}, "cannot name an agent"),
        (("first", agent), {}, "registered twice"),
        (("second", agent), {"default": True}, "are the default agent"),
        (("second", 5), {}, "is no agent"),
        (("second", no_turn), {}, "takes one argument"),
        (("second", agent), {"resumeable": True}, "no option 'resumeable'"),
        (("second", agent), {"history_limit": -1}, "history_limit"),
        (("second", agent), {"time_limit": 0}, "time_limit"),
        (("second", agent), {"toolboxes": ["shop"]}, "list of agenthost.Toolbox"),
    ],
)
def test_what_cannot_be_served_is_refused_at_once(arguments, options, cause):
    agenthost.register("first", agent, default=True)
    with pytest.raises(agenthost.RegistrationError, match=cause):
        agenthost.register(*arguments, **options)


def test_the_decorator_needs_a_name():
    with pytest.raises(agenthost.RegistrationError, match="needs a name"):
        agenthost.agent(agent)


def test_any_kind_of_function_is_an_agent(alice):
    async def coroutine(turn):
        return "Hi."

    def generator(turn):
        yield from ("H", "i.")

    class Callable:
        async def __call__(self, turn):
            yield "Hi."

    kinds = (agent, coroutine, generator, Callable(), lambda: agent)
    for number, kind in enumerate(kinds):
        agenthost.register(f"kind-{number}", kind)
    assert {text(alice.say(model=f"kind-{number}")) for number in range(len(kinds))} == {"Hi."}
