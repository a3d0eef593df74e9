"""How fast pruning removes checkpoints from one large session, and from many small ones of as many users."""

import json
import os
import sys
from datetime import timedelta
from statistics import median

from tests.bench import report, sides
from tests.bench.report import goal, spread

ROUNDS = 3
# Sessions, and the checkpoints of each.
LARGE, MIDDLE, SMALL = (1, 20_000), (100, 200), (1000, 20)
# As an 8 KB state of which each save changes 80 bytes is stored.
PAYLOAD_BYTES = 200


def rounds():
    """In a process of the deployment. Prints each shape's checkpoints a second, for each round."""
    from agenthost.governance import pruning

    rates = {shape: [] for shape in (LARGE, MIDDLE, SMALL)}
    for number in range(ROUNDS):
        for sessions, each in list(rates)[:: -1 if number % 2 else 1]:
            fill(sessions, each)
            run = pruning.prune()
            assert (run.checkpoints_deleted, run.failures) == (sessions * (each - 1), 0), vars(run)
            seconds = (run.finished_at - run.started_at).total_seconds()
            rates[sessions, each].append(run.checkpoints_deleted / seconds)
    print(json.dumps(list(rates.values())))


def fill(count, each):
    """Sessions of new users, with one turn that ends on the last of its checkpoints."""
    from django.db import connection

    from checkpoints_app.models import Checkpoint
    from sessions_app import clock
    from sessions_app.models import EndUser, Session, Tenant, Turn
    from sessions_app.scopes import across_users

    with across_users(write=True), connection.cursor() as cursor:
        tenant, then = Tenant.objects.get(name="default"), clock.now() - timedelta(days=1)
        users = [EndUser(tenant=tenant, user_id=os.urandom(8).hex()) for _ in range(count)]
        sessions = Session.objects.bulk_create(
            Session(end_user=user, tenant=tenant, kind="chain", checkpoint_count=each, changed_at=then)
            for user in EndUser.objects.bulk_create(users)
        )
        ended = {"status": "completed", "kept": True, "checkpoint": each, "tenant": tenant}
        turns = Turn.objects.bulk_create(
            Turn(end_user=one.end_user, session=one, response_id=one.uid, **ended) for one in sessions
        )
        cursor.execute(
            f"INSERT INTO {Checkpoint._meta.db_table} (end_user_id, session_id, turn_id, position, version,"
            " bases, codec, size, stored_size, created_at, encrypted_label, encrypted_payload)"
            " WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %s)"
            " SELECT end_user_id, session_id, id, n, n, '[]', 'json', 8000, %s, %s, %s, %s"
            " FROM sessions_app_turn, numbers WHERE id >= %s ORDER BY id, n",
            [each, PAYLOAD_BYTES, then, b"", os.urandom(PAYLOAD_BYTES), turns[0].id],
        )
    if connection.vendor == "postgresql":  # As autovacuum would have.
        connection.cursor().execute("VACUUM ANALYZE")


def small_sessions():
    for database in sys.argv[1:] or ["postgresql"]:
        print(f"Pruning on {database}, with its pauses: {ROUNDS} alternating rounds")
        with sides.ours("plain", database) as side:
            work = side.deployment.start("shell", "-c", "from tests.bench.pruning import rounds; rounds()")
            assert work.popen.wait(900) == 0, work.log
            large, middle, small = json.loads(work.log.splitlines()[-1])
        for (sessions, each), rates in zip((LARGE, MIDDLE, SMALL), (large, middle, small), strict=True):
            print(f"  {sessions:,} x {each:,} (sessions x checkpoints): {spread(rates, ' a second')}")
        goal("the slower rate of the first two", min(median(large), median(middle)), least=5000)
        ratios = [one / other for one, other in zip(small, large, strict=True)]
        goal("the rate for 1,000 sessions over that for one", median(ratios), least=0.5)


if __name__ == "__main__":
    report.run(small_sessions)
