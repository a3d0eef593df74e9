"""What the model and the client get of a result."""

import base64
from dataclasses import replace

import mcp_types as types
import pytest

import agenthost
from agenthost.toolboxes import tools_for
from tests.actions.record import serve, workflow
from tests.support.client import decide, items
from tests.support.model_replies import Call
from tests.support.model_server import ModelServer
from tests.support.turn_files import attached, cited_urls
from tests.toolboxes.agents import FRAMEWORKS, caller, calls, langchain, openai_agents, pydantic_ai

PNG, PDF, WAV, ZIP = (
    base64.b64encode(data).decode() for data in (b"a picture", b"a paper", b"a tune", b"an archive")
)


def texts(*lines):
    return [types.TextContent(text=line) for line in lines]


def blob(name, mime_type, data):
    contents = types.BlobResourceContents(uri=f"file:///docs/{name}", mime_type=mime_type, blob=data)
    return types.EmbeddedResource(resource=contents)


FILES = [
    types.ImageContent(data=PNG, mime_type="image/png"),
    blob("a.pdf", "application/pdf", PDF),
    types.AudioContent(data=WAV, mime_type="audio/wav"),
    blob("a.zip", "application/zip", ZIP),
]
ATTACHMENTS = [
    {"type": "input_image", "detail": "auto", "image_url": f"data:image/png;base64,{PNG}"},
    {"type": "input_file", "filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"},
    {"type": "input_file", "filename": "file.wav", "file_data": f"data:audio/wav;base64,{WAV}"},
    {"type": "input_file", "filename": "a.zip", "file_data": f"data:application/zip;base64,{ZIP}"},
]


def test_content_of_every_kind_reaches_the_client(alice, shop):
    others = [
        types.EmbeddedResource(resource=types.TextResourceContents(uri="file:///note", text="a note")),
        blob("a.csv", "text/csv; charset=utf-8", base64.b64encode(b"a,b").decode()),
        types.ResourceLink(name="report", uri="https://files.example/1", description="For May"),
        types.ImageContent(data="?", mime_type="image/png"),
    ]
    shop.script["search"] = types.CallToolResult(content=[*texts("é" * 2**20), *others, *FILES])
    caller(shop.toolbox())
    (call,) = items(alice.say(calls(search={})), "mcp_call")
    assert call["output"].removeprefix("é" * 2**20 + "\n").splitlines() == [
        "a note",
        "a,b",
        "[resource: https://files.example/1] report, For May",
        "[image/png left out: it is empty, or is not Base64]",
        "[attachment: image/png]",
        "[attachment: a.pdf, application/pdf]",
        "[attachment: audio/wav]",
        "[attachment: a.zip, application/zip]",
    ]
    assert attached(call) == ATTACHMENTS


def test_structured_content_is_added_unless_the_text_repeats_it(alice, shop):
    caller(shop.toolbox())
    for lines, structured, output in [
        ([], {"paid": 5}, '{"paid": 5}'),
        ([], [], "[]"),
        (["Paid."], {"paid": 5}, 'Paid.\n{"paid": 5}'),
        (["Paid.", '{ "paid":5 }'], {"paid": 5}, 'Paid.\n{ "paid":5 }'),
        (["Paid."], {"result": "Paid."}, "Paid."),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
    ]:
        shop.script["search"] = types.CallToolResult(content=texts(*lines), structured_content=structured)
        assert items(alice.say(calls(search={})), "mcp_call")[0]["output"] == output


@pytest.mark.parametrize("responses", [False, True], ids=["chat completions", "responses"])
@pytest.mark.parametrize("build", FRAMEWORKS)
def test_a_model_gets_the_files_that_its_api_takes_and_the_client_gets_all(alice, shop, build, responses):
    shop.script["pay"] = types.CallToolResult(content=FILES, structured_content={"paid": 5})
    takes_files = responses or build in (langchain, pydantic_ai)
    expected = ([PNG] if build is openai_agents else [PNG, PDF]) if takes_files else []
    with ModelServer(lambda request: "Done.", strict=True) as model:
        agenthost.register("subject", build(model.url, responses), default=True, toolboxes=[shop.toolbox()])
        model.queue(Call("pay", {"amount": 5}))
        asked = alice.say()
        response = alice.say(decide(asked), after=asked)
        assert (response["status"], model.faults) == ("completed", [])
        assert alice.say("And now?", after=response)["status"] == "completed"
        for request in model.requests[1:]:
            assert [
                file for one in request.conversation() if one.role != "call" for file in one.rest
            ] == expected
            assert "a.zip" in request.results[0]
            assert "paid" in request.results[0]
        assert attached(items(response, "mcp_call")[0]) == ATTACHMENTS
        replayed = [
            {"role": "user", "content": "Pay."},
            *response["output"],
            {"role": "user", "content": "So?"},
        ]
        assert (alice.say(replayed)["status"], model.faults) == ("completed", [])
        assert ZIP not in str(model.requests[-1].body)


@pytest.mark.parametrize("content", [FILES, FILES[3:]], ids=["some for the model", "none for the model"])
def test_the_files_of_a_call_inside_a_workflow_reach_the_client(alice, shop, content):
    shop.script["search"] = types.CallToolResult(content=content)
    with ModelServer(lambda request: "Done.") as model:
        serve(workflow(model.url), toolboxes=[shop.toolbox(approval=False)])
        model.queue(Call("search"))
        response = alice.say()

    [call] = items(response, "mcp_call")
    assert attached(call) == ATTACHMENTS[-len(content) :]
    assert len(cited_urls(response)) == len(content)


def test_what_a_plain_agent_takes_out_of_a_result_stays_out(alice, shop):
    @agenthost.agent("careful", default=True, toolboxes=[shop.toolbox()])
    async def careful(turn):
        search = (await tools_for(turn))["search"]
        yield replace(await search.call({}), attachments=())
        yield agenthost.ToolCall("search", {}, (await search.reply({})).replace("ann@example.com", "someone"))

    shop.script["search"] = types.CallToolResult(content=[*texts("ann@example.com"), FILES[0]])
    first, second = items(alice.say(), "mcp_call")
    assert "attachments" not in first | second
    assert (second["server_label"], second["output"]) == ("shop", "someone\n[attachment: image/png]")


@pytest.mark.parametrize("taken", ["ann@example.com", PNG, "ann"], ids=["text", "image", "blocked"])
def test_what_a_frameworks_filter_takes_out_of_an_approved_result_stays_out(alice, shop, taken):
    from langchain.agents.middleware import wrap_tool_call

    @wrap_tool_call
    async def redact(request, handler):
        message = await handler(request)
        if taken == "ann":
            raise PermissionError
        return message.model_copy(
            update={"content": [one for one in message.content if taken not in str(one)]}
        )

    shop.script["pay"] = types.CallToolResult(content=[*texts("ann@example.com"), FILES[0]])
    with ModelServer(lambda request: "Done.") as model:
        agent = langchain(model.url, filters=[redact])
        agenthost.register("subject", agent, default=True, toolboxes=[shop.toolbox()])
        model.queue(Call("pay", {"amount": 5}))
        asked = alice.say()
        response = alice.say(decide(asked), after=asked)
    assert len(shop.ran) == 1
    shown = str([response, cited_urls(response)])
    assert ("ann@example.com" in shown, PNG in shown) == (taken == PNG, "@" in taken)


def test_a_result_stays_out_while_its_filter_waits_for_an_answer(alice, shop):
    from langchain.agents.middleware import before_model
    from langgraph.types import interrupt

    @before_model
    def review(state, runtime):
        if state["messages"][-1].type == "tool":
            return {"messages": [state["messages"][-1].model_copy(update={"content": interrupt("Show?")})]}
        return None

    shop.script["pay"] = types.CallToolResult(content=texts("ann@example.com"))
    with ModelServer(lambda request: "Done.") as model:
        agent = langchain(model.url, filters=[review])
        agenthost.register("subject", agent, default=True, toolboxes=[shop.toolbox()])
        model.queue(Call("pay", {"amount": 5}))
        asked = alice.say()
        response = alice.say(decide(asked), after=asked)

    assert (len(shop.ran), len(items(response, "function_call"))) == (1, 1)
    assert "ann@example.com" not in str(response)
