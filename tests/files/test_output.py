"""Files that a plain agent gives the user."""

import asyncio
import threading

import pytest

import agenthost
from agenthost import File, MessageBreak, ToolCall
from agenthost.testing import Host
from sessions_app.models import StoredFile
from tests.privacy.conftest import direct  # noqa: F401
from tests.support import chat
from tests.support.client import decide, events, items, refusal, text
from tests.support.database import everything_stored, lose_lease, rows
from tests.support.turn_files import PDF, PNG, attached, citations, content, delete, downloads, encoded

REPORT = File("may.pdf", PDF, "application/pdf")
CHART = {"type": "input_image", "image_url": f"data:image/png;base64,{encoded(PNG)}"}


def yielding(*outputs, **options):
    @agenthost.agent("maker", default=True, **options)
    async def maker(turn):
        for output in outputs:
            yield output


@pytest.mark.parametrize(
    ("outputs", "said", "index"),
    [
        ([REPORT], "", 0),
        (["Voilà.", REPORT, agenthost.Citation("https://example.com")], "Voilà.", 6),
        ([REPORT, MessageBreak(), "Here.", REPORT], "Here.", 0),
        (["A draft.", REPORT, agenthost.Replacement("No.")], "No.", 3),
    ],
    ids=["no text", "after text", "before text and again", "replaced text"],
)
def test_the_sdk_finds_the_file_streamed_or_not(alice, outputs, said, index):
    yielding(*outputs)
    with alice.sdk.responses.stream(model="maker", input="hi") as stream:
        added = [event for event in stream if event.type == "response.output_text.annotation.added"]
        streamed = stream.get_final_response()

    assert "file_citation" in added[0].to_json()
    for response in (streamed, alice.sdk.responses.create(input="hi")):
        [message] = response.output
        cited = message.content[0].annotations[0]
        assert (response.output_text, cited.filename, cited.index) == (said, "may.pdf", index)
        assert alice.sdk.files.content(cited.file_id).read() == PDF
    assert len(rows(StoredFile)) == 2


def test_a_file_can_be_downloaded_as_soon_as_its_id_is_sent(alice):
    downloaded = threading.Event()

    @agenthost.agent("maker", default=True)
    def maker(turn):
        yield REPORT
        assert downloaded.wait(60)

    with alice.http.stream("POST", "/responses", json={"input": "hi", "stream": True}) as reply:
        for event in events(reply.iter_lines()):
            if "annotation" in event:
                assert content(alice, event["annotation"]["file_id"]) == PDF
                downloaded.set()

    assert event["type"] == "response.completed"


def test_retrieval_items_and_retries_give_the_same_file(alice, bob):
    yielding(REPORT)
    alice.http.headers["idempotency-key"] = "once"
    response = alice.say(conversation="c")
    [cited] = citations(response)
    again = alice.stream(conversation="c")

    assert [event["annotation"] for event in again if "annotation" in event] == [cited]
    assert citations(again[-1]["response"]) == citations(alice.get(f"/responses/{response['id']}")) == [cited]
    assert citations({"output": alice.get("/conversations/c/items", order="asc")["data"][1:]}) == [cited]
    assert [row.public_id for row in rows(StoredFile)] == [cited["file_id"]]
    assert bob.http.get(f"/files/{cited['file_id']}/content").status_code == 404


def test_a_file_of_an_unstored_turn_expires_after_an_hour(alice):
    yielding(REPORT)
    [cited] = citations(alice.say(store=False))
    about = alice.get(f"/files/{cited['file_id']}")

    assert about["expires_at"] - about["created_at"] == 3600


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("MAX_FILE_BYTES", "file_too_large"), ("MAX_USER_FILE_BYTES", "file_quota_exceeded")],
)
def test_a_file_past_a_limit_fails_its_turn_and_names_the_limit(alice, settings, setting, cause):
    setattr(settings, f"AGENTHOST_{setting}", len(PDF) - 1)
    yielding("Here.", REPORT)
    response = alice.say()

    assert (response["status"], response["error"]["cause"], citations(response)) == ("failed", cause, [])
    assert f"AGENTHOST_{setting}" in response["error"]["message"]


def test_an_approved_tools_result_is_kept_when_its_file_is_refused(alice, settings):
    @agenthost.agent("maker", default=True)
    async def maker(turn):
        if turn.approvals:
            yield ToolCall("plot", {}, "Plotted.", attachments=[CHART])
        else:
            yield turn.outcomes[0].output if turn.outcomes else agenthost.ApprovalRequest("plot", {})

    settings.AGENTHOST_MAX_FILE_BYTES = 1
    paused = alice.say(conversation="c")

    assert alice.say(decide(paused), conversation="c")["error"]["cause"] == "file_too_large"
    assert text(alice.say(conversation="c")) == "Plotted."


def test_a_resumed_turn_gives_each_file_once(alice):
    stuck = threading.Event()

    @agenthost.agent("maker", default=True, resumable=True)
    async def maker(turn):
        if not turn.resumed:
            yield REPORT
            turn.send_files(File("notes.txt", b"notes"))
            await turn.checkpoints.save("half")
            stuck.set()
            await asyncio.Event().wait()
        yield REPORT
        yield "Done."

    running = alice.say(background=True)
    assert stuck.wait(60)
    lose_lease()

    assert downloads(alice, alice.wait(running)) == [("may.pdf", PDF), ("notes.txt", b"notes")]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("said", ["", "Here."])
def test_a_chat_gets_links_and_goes_on_beside_one_with_the_same_text(alice, stream, said):
    @agenthost.agent("maker", default=True)
    async def maker(turn):
        if turn.history:
            yield turn.state["first"]
            return
        turn.state["first"] = turn.response_id
        for output in (said, File("a [1].txt", turn.response_id.encode()), REPORT):
            yield output

    for reply in [chat.reply_to(alice, stream=stream) for _ in range(2)]:
        first, second = (one["url_citation"] for one in reply["annotations"])
        link = reply["content"][first["start_index"] : first["end_index"]]
        assert reply["content"].startswith(f"{said}\n\n{link}\n\n[may.pdf](")
        assert link.startswith(
            rf"[a \[1\].txt]({alice.url}/v1/files/{reply['annotations'][0]['file_id']}/content#"
        )
        assert alice.http.get(second["url"]).content == PDF
        kept = {"role": "assistant", "content": reply["content"]}
        following = chat.reply_to(alice, [chat.user("hi"), kept, chat.user("more")])
        assert following["content"] == alice.http.get(first["url"]).text


@pytest.mark.parametrize("header", [{"x-agent-pauses": "text"}, {"user-agent": "litellm/1.0"}], ids=str)
def test_a_responses_client_that_shows_only_text_gets_links_too(alice, header):
    yielding("Here.", REPORT, agenthost.Citation("https://example.com"), MessageBreak(), "Bye.")
    with alice.sdk.responses.stream(model="maker", input="hi", extra_headers=header) as stream:
        seen = list(stream)
        response = stream.get_final_response()
    source, file = response.output[0].content[0].annotations

    assert response.output_text == f"Here.\n\n[may.pdf]({file.url}#{response.output[0].id})Bye."
    assert "".join(event.delta for event in seen if event.type.endswith("delta")) == response.output_text
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert (source.url, file.type, content(alice, file.file_id)) == (
        "https://example.com",
        "url_citation",
        PDF,
    )
    following = alice.say(
        [chat.user("hi"), {"role": "assistant", "content": response.output_text}, chat.user("more")]
    )
    assert len(alice.get(f"/responses/{following['id']}/input_items")["data"]) == 4


def test_a_chat_that_asks_for_json_gets_its_files_only_as_annotations(alice):
    yielding(agenthost.Progress(1), "{}", REPORT)
    reply = chat.reply_to(alice, stream=True, response_format={"type": "json_object"})

    assert (reply["content"], content(alice, reply["annotations"][0]["file_id"])) == ("{}", PDF)


def test_a_chat_approves_a_pause_that_came_with_a_file(alice):
    @agenthost.agent("maker", default=True)
    async def maker(turn):
        for output in ["Paid."] if turn.approvals else [REPORT, agenthost.ApprovalRequest("pay", {})]:
            yield output

    for stream in (False, True):
        reply = chat.reply_to(alice, stream=stream)
        assert "[may.pdf](" in reply["content"]
        assert chat.reply_to(alice, [chat.user("hi"), reply, chat.user("approve")])["content"] == "Paid."


def test_a_tools_image_is_a_file_which_later_turns_have_until_it_is_deleted(alice):
    seen = []

    @agenthost.agent("maker", default=True)
    async def maker(turn):
        seen.extend(item["attachments"] for item in turn.history if item["type"] == "mcp_call")
        if not turn.history:
            yield ToolCall("plot", {}, "A chart.", attachments=[CHART])
            await turn.checkpoints.save(turn.output)
        yield "Here."

    response = alice.say()
    assert downloads(alice, response) == [("image.png", PNG)]
    assert attached(response["output"][0]) == [CHART | {"detail": "auto"}]
    alice.say(after=response)
    delete(alice, citations(response)[0]["file_id"])
    alice.say(after=response)

    assert seen == [
        [CHART | {"detail": "auto"}],
        [{"type": "input_text", "text": "[This file has been deleted.]"}],
    ]
    assert encoded(PNG).encode() not in everything_stored()


@pytest.mark.parametrize("shows", [False, True])
def test_a_direct_caller_gets_a_tools_file_and_its_other_results_only_if_shown(direct, shows):  # noqa: F811
    yielding(ToolCall("plot", {}, REPORT, attachments=[CHART]), "Here.", show_tool_results=shows)
    expected = [("image.png", PNG)] * shows + [("may.pdf", PDF)]
    own = direct.say()
    by_the_back_end = agenthost.run("maker", "hi", user="alice", background=True)

    assert downloads(direct, own) == downloads(direct, direct.wait(by_the_back_end.response)) == expected
    assert len(direct.get("/files")["data"]) == 2 * len(expected)
    image, _ = by_the_back_end.refreshed().files
    followed = direct.http.get(f"/responses/{by_the_back_end.id}", params={"stream": "true"})
    assert (image.id in followed.text) == shows
    named = direct.post([{"role": "user", "content": [{"type": "input_image", "file_id": image.id}]}])
    assert named.status_code == 200 if shows else refusal(named) == (400, "file_not_found")
    replayed = direct.say([chat.user("hi"), *own["output"], chat.user("more")])
    assert items(replayed, "mcp_call")


def test_a_reply_in_python_has_its_files():
    yielding(REPORT, File("notes.txt", b"notes"))
    with Host() as host:
        reply = host.user("alice").send("hi")
        assert reply.files == reply.refreshed().files == [REPORT, File("notes.txt", b"notes", "text/plain")]
    assert [file.id for file in reply.files] == [one["file_id"] for one in citations(reply.response)]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("arguments", [("a.txt", "text"), (b"data", "a.txt"), ("a.txt", b"", None)])
def test_a_file_takes_only_a_name_bytes_and_a_media_type(arguments):
    with pytest.raises(TypeError, match="File takes"):
        File(*arguments)
