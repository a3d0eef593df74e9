"""Builds the Agents SDK's agents on the scripted model, and runs them as its manual shows."""

import json

from agents import (
    Agent,
    MessageOutputItem,
    ModelRefusalError,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    SQLiteSession,
    function_tool,
)
from openai import AsyncOpenAI
from pydantic_core import to_jsonable_python

from agenthost.adapters import denial
from tests.differential.scenario import Got, Say

APIS = ("chat", "responses")


def model_for(stage, api):
    kind = OpenAIChatCompletionsModel if api == "chat" else OpenAIResponsesModel
    return kind("m", AsyncOpenAI(base_url=stage.url, api_key="unused"))


def agent_for(stage, api="responses", *, name="main", tools=(), **fields):
    """It has `look`, and `pay` on approval."""

    @function_tool
    def look(page: int) -> str:
        stage.ran.append(("look", page))
        return f"Page {page}."

    @function_tool(needs_approval=True)
    def pay(amount: int) -> str:
        stage.ran.append(("pay", amount))
        return f"Paid {amount}."

    fields.setdefault("instructions", f"Be {name}.")
    return Agent(name, model=model_for(stage, api), tools=[look, pay, *tools], **fields)


class Direct:
    """A session keeps the history, and the agent that ended a turn starts the next."""

    def __init__(self, build, options):
        self.build, self.options, self.session, self.last = build, options, SQLiteSession("chat"), None

    async def turn(self, step):
        agent = self.last.last_agent if self.last else self.build()
        given = self.input_for(step) if isinstance(step, Say) else self._decided(step)
        try:
            self.last = result = await Runner.run(agent, given, session=self.session, **self.options)
        except ModelRefusalError as error:
            return Got(error.refusal, "incomplete")
        except Exception:
            return Got(status="failed")
        if result.interruptions:
            return Got(approvals=[(one.name, json.loads(one.arguments)) for one in result.interruptions])
        final = result.final_output
        messages = [item.raw_item for item in result.new_items if isinstance(item, MessageOutputItem)]
        return Got(
            text=final if isinstance(final, str) else json.dumps(to_jsonable_python(final)),
            sources=[note.url for one in messages for part in one.content for note in part.annotations],
        )

    def input_for(self, step):
        return [{"role": "user", "content": step.given}]

    def _decided(self, step):
        state, asked = self.last.to_state(), self.last.interruptions
        verdicts = step.given if isinstance(step.given, list) else [step.given] * len(asked)
        for item, verdict in zip(asked, verdicts, strict=True):
            if verdict:
                state.approve(item)
            else:
                state.reject(item, rejection_message=denial(None))
        return state


class ByInputList(Direct):
    """The manual's other way, which carries on from what a handoff's filter left."""

    def __init__(self, build, options):
        super().__init__(build, options)
        self.session = None

    def input_for(self, step):
        return (self.last.to_input_list(mode="normalized") if self.last else []) + super().input_for(step)
