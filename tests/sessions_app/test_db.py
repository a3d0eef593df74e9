import time

import pytest

from sessions_app import cursors, db
from sessions_app.scopes import set_local


@pytest.mark.postgresql_only
def test_a_transaction_that_the_server_ends_for_idling_is_run_again(api, settings):
    settings.AGENTHOST_LEASE_SECONDS = 1
    pauses = [1.5, 0]

    def work():
        set_local("end_user", "1")
        time.sleep(pauses.pop(0))
        return cursors.fetch("SELECT 1")

    assert (api.call(db.write(work)), pauses) == ([(1,)], [])
