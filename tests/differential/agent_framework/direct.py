"""Runs an agent as Agent Framework's manual shows: one session, streamed, inside `async with`."""

from contextlib import AbstractAsyncContextManager, nullcontext

from agent_framework import Content, FunctionTool, Message

from tests.differential.scenario import Answer, Decide, Got


class Direct:
    def __init__(self, build, options):
        self.build, self.session, self.requests = build, None, []

    async def turn(self, step):
        agent = self.build()
        self.session = self.session or agent.create_session()
        tools = [_declared(tool) for tool in step.request.get("tools", ())]
        options = {key: step.request[key] for key in ("instructions",) if key in step.request}
        keywords = {name: value for name, value in {"tools": tools, "options": options}.items() if value}
        async with agent if isinstance(agent, AbstractAsyncContextManager) else nullcontext():
            try:
                response, updates = await self._run(
                    agent, self._input(step), session=self.session, **keywords
                )
            except Exception:
                return Got(status="failed")
        self.requests = response.user_input_requests
        calls = [one.function_call for one in self.requests if one.type == "function_approval_request"]
        said = [
            one for message in response.messages if message.role == "assistant" for one in message.contents
        ]
        texts = [content for content in said if content.type == "text"]
        is_cut = any(update.finish_reason in ("length", "content_filter") for update in updates)
        return Got(
            text="".join(content.text for content in texts),
            status="incomplete" if is_cut else "completed",
            approvals=[(call.name, call.parse_arguments()) for call in calls],
            questions=len(self.requests) - len(calls),
            sources=[source["url"] for content in texts for source in content.annotations or ()],
        )

    async def _run(self, agent, given, **keywords):
        stream = agent.run(given, stream=True, **keywords)
        updates = [update async for update in stream]
        return await stream.get_final_response(), updates

    def _input(self, step):
        if isinstance(step, Decide):
            verdicts = step.given if isinstance(step.given, list) else [step.given] * len(self.requests)
            pairs = zip(self.requests, verdicts, strict=True)
            return Message("user", [request.to_function_approval_response(yes) for request, yes in pairs])
        if isinstance(step, Answer):
            results = [
                Content.from_function_result(call.call_id, result=step.given) for call in self.requests
            ]
            return Message("tool", results)
        return step.given if isinstance(step.given, str) else Message("user", list(map(_content, step.given)))


class Unstreamed(Direct):
    async def _run(self, agent, given, **keywords):
        response = await agent.run(given, **keywords)
        return response, [response]


def _declared(tool):
    return FunctionTool(name=tool["name"], input_model=tool["parameters"])


def _content(part):
    match part:
        case {"text": text}:
            return Content.from_text(text)
        case {"input_audio": sound}:
            return Content.from_uri(f"data:audio/{sound['format']};base64,{sound['data']}")
    return Content.from_uri(part.get("image_url") or part["file_data"])
