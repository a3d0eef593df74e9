import re
from datetime import timedelta

import pytest

from agenthost.governance import audit_log
from sessions_app.models import Approval, AuditEntry, DailyUsage, Turn
from tests.support.admin import log_in, visitor, words
from tests.support.database import rows

pytestmark = pytest.mark.e2e


def test_demo_fills_every_chart_once_and_serve_gives_the_first_password(deployment, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.PBKDF2PasswordHasher"]
    done = deployment.run("demo")
    assert done.returncode == 0, done.stderr
    ran = int(re.search(r"Ran (\d+) turns", done.stdout)[1])
    assert "already here" in deployment.run("demo").stdout
    assert len(rows(Turn)) == sum(row.turns for row in DailyUsage.objects.all()) == ran
    assert audit_log.verify().problem == ""
    decided = {row.public_id: row.decided_at for row in rows(Approval, decided_at__isnull=False)}
    entries = AuditEntry.objects.filter(action__in=["approval.approved", "approval.denied"])
    assert max(abs(one.at - decided[one.details["approval"]]) for one in entries) < timedelta(hours=1)
    assert AuditEntry.objects.get(action="tenant.create", tenant="demo-shop").at < min(decided.values())

    client, password = visitor(), re.search(r"Password: (\S+)", deployment.serve().log)[1]
    dashboard = log_in(client, "admin", password, follow=True)
    assert f"Turns {ran} " in words(dashboard)
    assert [chart.empty for chart in dashboard.context["charts"]] == [False] * 4


@pytest.mark.sqlite_only
def test_demo_refuses_hosted_mode(deployment, settings):
    done = deployment.run("demo", AGENTHOST_MODE="hosted", AGENTHOST_SECRET_KEY=settings.SECRET_KEY)
    assert done.returncode == 1
    assert "only with AGENTHOST_MODE=local" in done.stderr
    assert rows(Turn) == []
