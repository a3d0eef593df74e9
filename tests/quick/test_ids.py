import os
import re

import pytest

from agenthost.protocol import ids

pytestmark = pytest.mark.sqlite_only


def test_ids_keep_their_forms_and_do_not_repeat():
    made = [ids.new_id("msg") for _ in range(1000)]
    assert len(set(made)) == 1000
    assert all(re.fullmatch("msg_[0-9a-f]{32}", one) for one in made)
    assert ids.RESPONSE_ID.fullmatch(ids.new_response_id(ids.new_partition()))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_makes_other_ids_than_its_parent():
    ids.new_id("msg")
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writing, " ".join(ids.new_id("msg") for _ in range(2)).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        its_ids = set(pipe.read().split())
    os.waitpid(child, 0)
    assert len(its_ids) == 2
    assert not its_ids & {ids.new_id("msg") for _ in range(2)}
