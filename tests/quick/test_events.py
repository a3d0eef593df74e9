import json

import pytest

from agenthost.protocol import sse
from agenthost.protocol.events import EventWriter, error_event

pytestmark = pytest.mark.sqlite_only
ENDED = {"type": "response.completed", "sequence_number": 1}
BROKEN = error_event(1, {"code": "not_found", "message": "Gone."})


def test_events_are_plain_values_from_which_a_run_can_go_on():
    sent = []
    writer = EventWriter(sent.append)
    writer.piece("reasoning", "Hm")
    writer.piece("message", "Half a rep")

    resumed = EventWriter(sent.append)
    resumed.restore(json.loads(json.dumps(sent)))

    assert [event["sequence_number"] for event in sent] == list(range(len(sent)))
    assert [item.get("status") for item in resumed.output] == [None, "incomplete"]
    assert resumed.output[1]["content"][0]["text"] == "Half a rep"


@pytest.mark.parametrize(
    ("batches", "chunks"),
    [
        ([[], [ENDED]], [sse.KEEP_ALIVE, sse.frames([ENDED]) + sse.DONE]),
        ([], [sse.DONE]),
        ([[BROKEN]], [sse.frames([BROKEN])]),
    ],
    ids=["ended", "read after its end", "broken off"],
)
async def test_only_a_whole_stream_ends_in_done(batches, chunks):
    async def given():
        for batch in batches:
            yield list(batch)

    assert [chunk async for chunk in sse.stream(given())] == chunks
