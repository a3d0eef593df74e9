import asyncio
import os
import pickle
import re
import threading
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from fractions import Fraction
from http import HTTPStatus
from ipaddress import ip_network
from pathlib import Path
from types import SimpleNamespace
from typing import NewType
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest
from agent_framework import Executor, WorkflowContext, executor, handler
from dateutil import tz
from pydantic import BaseModel, HttpUrl, SecretStr

from agenthost.adapters.agent_framework.discovery import Parts
from agenthost.adapters.agent_framework.pickling import Codec, UnlistedType
from checkpoints_app.models import Checkpoint
from tests.adapters.agent_framework.building import agent, chain, expenses, last_exception, serve
from tests.behaviour.steps import heard
from tests.support.client import answer, decide, items, text
from tests.support.database import lose_lease, rows
from tests.support.model_replies import Hold


def quiet(step):
    pass


class Tally:
    count = 0


class Animal:
    pass


@dataclass
class Cat(Animal):
    meals: NewType("Meals", Tally)


@executor
async def tally(said: str, ctx: WorkflowContext[None, str]):
    kept = ctx.get_state("tally", Tally())
    kept.count, kept.itself = kept.count + 1, kept
    ctx.set_state("tally", kept)
    await ctx.yield_output(str(kept.count))


def test_a_type_that_is_not_listed_fails_the_turn_that_saves_it(alice):
    serve(chain(tally))

    assert alice.say()["status"] == "failed"
    assert "Tally. Add it to register(..., checkpoint_types=[...])" in last_exception()


def test_a_listed_type_is_restored_and_its_removal_strands_no_finished_turn(alice):
    serve(chain(tally), checkpoint_types=[Tally])
    second = alice.say(after=alice.say())
    assert text(second) == "2"

    @executor(id="tally")
    async def without(said: str, ctx: WorkflowContext[None, str]):
        await ctx.yield_output(said)

    serve(chain(without))
    assert text(alice.say("on", after=second)) == "on"


class Typed(BaseModel):
    at: datetime
    link: HttpUrl
    secret: SecretStr


@pytest.mark.parametrize(
    "value",
    [
        Typed(at="2030-01-02T09:00:00+01:00", link="https://example.com", secret="s"),
        datetime(2030, 1, 2, tzinfo=ZoneInfo("Europe/Oslo")),
        datetime(2030, 1, 2, tzinfo=tz.gettz("Europe/Oslo")),
        [Path("a"), Fraction(1, 3), ip_network("10.0.0.0/8"), re.compile("a+"), HTTPStatus.OK, uuid4()],
        SimpleNamespace(kind=dict[str, int | None]),
    ],
)
def test_ordinary_types_need_no_listing(value):
    codec = Codec(chain(tally), Parts(), [Typed])
    assert codec.decode(codec.encode(value)) == value


def test_subclasses_and_fields_of_a_declared_type_need_no_listing():
    @executor
    async def feed(animal: Animal, ctx: WorkflowContext[None, str]):
        pass

    codec = Codec(chain(feed), Parts(), ())
    assert type(codec.decode(codec.encode(Cat(Tally()))).meals) is Tally


def test_declared_types_need_no_listing_even_inside_a_factory(alice):
    def build():
        class Size(Enum):
            LARGE = 2

        class Line(BaseModel):
            size: Size

        @dataclass
        class Order:
            lines: dict[int, Line | None]

        @executor
        async def take(said: str, ctx: WorkflowContext[Order, str]):
            await ctx.yield_output(ctx.get_state("last").lines[1].size.name if said == "again" else "new")
            ctx.set_state("last", Order({1: Line(size=Size.LARGE)}))

        return chain(take)

    serve(build)
    assert text(alice.say("again", after=alice.say())) == "LARGE"


@pytest.mark.parametrize("value", [os.getpid, eval, Tally(), [{"deep": Tally}]])
def test_decoding_refuses_what_is_not_listed(value):
    with pytest.raises(UnlistedType):
        Codec(chain(tally), Parts(), ()).decode(pickle.dumps(value))


def test_a_failed_save_stops_the_run(alice, settings):
    steps = []
    serve(expenses(lambda step: steps.append(step)))
    settings.AGENTHOST_MAX_CHECKPOINT_BYTES = 100
    failed = alice.say("5")

    assert (failed["status"], items(failed, "function_call"), steps) == ("failed", [], ["check"])
    assert "checkpoint could not be saved" in failed["error"]["message"]


def test_an_executor_that_cannot_give_its_state_stops_the_run(alice):
    class Broken(Executor):
        @handler
        async def go(self, said: str, ctx: WorkflowContext[str]):
            self.failing = True
            await ctx.send_message(said)

        async def on_checkpoint_save(self):
            assert not hasattr(self, "failing")
            return {}

    serve(chain(Broken("broken"), tally), checkpoint_types=[Tally])
    failed = alice.say()
    assert (failed["status"], failed["output"]) == ("failed", [])


def test_a_changed_shape_refuses_the_answer_and_a_rollback_takes_it(alice):
    serve(expenses(quiet))
    paused = alice.say("5", conversation="c")

    serve(expenses(quiet, extra=["audit"]))
    assert alice.refusal(answer(paused, "true"), conversation="c") == (400, "checkpoint_incompatible")
    serve(expenses(quiet, prompt="Edited"))
    assert text(alice.say(answer(paused, "true"), conversation="c")) == "Edited 5."


def test_a_changed_shape_goes_on_from_the_history_whether_finished_or_paused(alice, model, ledger):
    serve(chain(agent(model, name="old", pay=ledger.pay)))
    finished = alice.say("one")
    paused = alice.say("pay 5", after=finished)

    serve(chain(agent(model, name="new")))
    assert heard(alice.say("two", after=finished)) == ["one", "two"]
    assert heard(alice.say("two", after=paused)) == ["one", "pay 5", "two"]


def test_a_pause_survives_new_agent_ids_edited_instructions_and_a_moved_module(alice, model, ledger):
    def deploy(instructions, module):
        class Tail(Executor):
            __module__ = module

            @handler
            async def end(self, said: object, ctx: WorkflowContext):
                pass

        serve(chain(agent(model, name="payer", pay=ledger.pay, instructions=instructions), Tail("tail")))

    deploy("Old.", "app")
    paused = alice.say("pay 5")
    deploy("New.", "package.app")

    assert alice.say(decide(paused), after=paused)["status"] == "completed"
    assert (ledger.paid, model.requests[-1].instructions) == ([5], "New.")


def test_a_long_chat_takes_room_in_proportion_to_what_was_said(alice, model):
    serve(chain(agent(model, name="a")))
    model.script = lambda request: os.urandom(100).hex()
    for _ in range(32):
        alice.say(os.urandom(100).hex(), conversation="c")

    said = 32 * 400
    assert sum(len(row.payload) for row in rows(Checkpoint)) < 8 * said


def test_a_crashed_background_turn_goes_on_after_its_last_finished_step(alice):
    steps, stuck = [], threading.Event()

    def step(name):
        async def run(said: str, ctx: WorkflowContext[str, str]):
            steps.append(name)
            if steps == ["a", "b"]:
                stuck.set()
                await asyncio.Event().wait()
            await ctx.yield_output(name)
            await ctx.send_message(said)

        return executor(run, id=name)

    serve(chain(step("a"), step("b"), step("c")), resumable=True)
    running = alice.say(background=True)
    assert stuck.wait(60)
    lose_lease()

    assert text(alice.wait(running)) == "abc"
    assert steps == ["a", "b", "b", "c"]


@pytest.mark.parametrize("form", [lambda payer: payer, chain], ids=["agent", "workflow"])
def test_a_crash_after_an_approved_tool_does_not_run_it_again(alice, model, ledger, form):
    serve(form(agent(model, name="payer", pay=ledger.pay)), resumable=True)
    paused = alice.say("pay 5")
    model.queue(["", hold := Hold()])
    running = alice.say(decide(paused), after=paused, background=True)
    assert hold.reached.wait(60)
    lose_lease()

    assert "receipt 5" in text(alice.wait(running))
    assert ledger.paid == [5]
