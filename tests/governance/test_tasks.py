"""With no broker, a task runs where it is sent."""

import pytest
from django.db import OperationalError

from agenthost import tasks
from agenthost.governance import erasure
from checkpoints_app.models import PruneRun
from sessions_app.models import EndUser
from tests.governance.people import BY
from tests.quick.turns import say
from tests.support.database import rows


@pytest.mark.parametrize(("faults", "left"), [(2, []), (100, ["shaky"])])
def test_a_batch_is_retried_and_one_that_keeps_failing_stops_no_other(monkeypatch, caplog, faults, left):
    with monkeypatch.context() as cut_off:
        cut_off.setattr(erasure, "_steps", lambda *_: iter(()))
        shaky, _ = (erasure.erase_user(say(user).owner, **BY) for user in ("shaky", "sound"))
    destroy, failing = erasure._destroy, iter(range(faults))

    def destroy_or_fail(one, owner):
        if one.id == shaky.id and next(failing, None) is not None:
            raise OperationalError("quoted words")
        return destroy(one, owner)

    monkeypatch.setattr(erasure, "_destroy", destroy_or_fail)

    tasks.prune.delay()

    run = PruneRun.objects.get()
    assert ([user.user_id for user in rows(EndUser)], run.failures, bool(run.finished_at)) == (
        left,
        len(left),
        True,
    )
    assert not any("quoted words" in message for message in caplog.messages)
