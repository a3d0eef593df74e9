"""Builds Pydantic AI's agents on the scripted model, and runs them as its manual shows."""

import base64

from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    ImageUrl,
    Tool,
    ToolDenied,
)
from pydantic_ai.exceptions import ContentFilterError, OutputTokenLimitExceeded
from pydantic_ai.messages import TextPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_core import to_json

from agenthost.adapters import denial
from tests.differential.scenario import Answer, Got, Say

APIS = ("chat", "responses", "anthropic")


def model_for(stage, api, name="m"):
    if api == "anthropic":
        return AnthropicModel("m", provider=AnthropicProvider(base_url=stage.root, api_key="unused"))
    provider = OpenAIProvider(base_url=stage.url, api_key="unused")
    if api == "chat":
        return OpenAIChatModel(name, provider=provider)
    return OpenAIResponsesModel(
        name, provider=provider, profile={"openai_supports_encrypted_reasoning_content": True}
    )


def agent_for(stage, api="responses", *, name="m", tools=(), **fields):
    """It has `look`, and `pay` on approval."""

    def look(page: int) -> str:
        stage.ran.append(("look", page))
        return f"Page {page}."

    def pay(amount: int) -> str:
        stage.ran.append(("pay", amount))
        return f"Paid {amount}."

    fields.setdefault("output_type", [str, DeferredToolRequests])
    return Agent(
        model_for(stage, api, name), tools=[look, Tool(pay, requires_approval=True), *tools], **fields
    )


class Direct:
    def __init__(self, build, options):
        self.build, self.options, self.history, self.waiting = build, options, [], None

    async def turn(self, step):
        given = {"user_prompt": _prompt(step.given)} if isinstance(step, Say) else self._results(step)
        try:
            async with self.build() as agent:
                instructions = step.request.get("instructions")
                result = await agent.run(
                    **given, message_history=self.history, instructions=instructions, **self.options
                )
        except (OutputTokenLimitExceeded, ContentFilterError):
            return Got(status="incomplete")
        except Exception:
            return Got(status="failed")
        self.history, output = result.all_messages(), result.output
        if isinstance(output, DeferredToolRequests):
            self.waiting = output
            approvals = [(call.tool_name, call.args_as_dict()) for call in output.approvals]
            return Got(approvals=approvals, questions=len(output.calls))
        parts = [part for part in result.response.parts if isinstance(part, TextPart)]
        return Got(
            text=output if isinstance(output, str) else "" if output is None else to_json(output).decode(),
            status="incomplete"
            if result.response.finish_reason in ("length", "content_filter")
            else "completed",
            sources=[
                source.url for part in parts for cited in part.citations or () for source in cited.sources
            ],
        )

    def _results(self, step):
        results = DeferredToolResults()
        if isinstance(step, Answer):
            results.calls = {call.tool_call_id: step.given for call in self.waiting.calls}
        else:
            verdicts = (
                step.given if isinstance(step.given, list) else [step.given] * len(self.waiting.approvals)
            )
            for call, verdict in zip(self.waiting.approvals, verdicts, strict=True):
                results.approvals[call.tool_call_id] = verdict or ToolDenied(denial(None))
        return {"deferred_tool_results": results}


def _prompt(given):
    return given if isinstance(given, str) else [_content(part) for part in given]


def _content(part):
    if audio := part.get("input_audio"):
        return BinaryContent(base64.b64decode(audio["data"]), media_type=f"audio/{audio['format']}")
    source = part.get("image_url") or part.get("file_data")
    if source is None:
        return part["text"]
    return BinaryContent.from_data_uri(source) if source.startswith("data:") else ImageUrl(source)
