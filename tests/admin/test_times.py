"""Every time is shown with its zone, and a list's period is in UTC days."""

import re
from datetime import UTC, datetime

import pytest

from agenthost.admin.columns import moment_text
from agenthost.governance import holds, pruning
from checkpoints_app.models import PruneRun
from sessions_app import clock, clock_jumps
from sessions_app.models import ClockMark, EndUser
from tests.support.admin import every_page, path_of, words
from tests.support.database import rows

pytestmark = pytest.mark.sqlite_only
# A time of day that "UTC" does not follow, and Django's own way to write one.
WITHOUT_ZONE = re.compile(r"\b\d\d?:\d\d\b(?!(:\d\d)? UTC(?! UTC))|\d [ap]\.m\.")
RAW = re.compile(r"\{['\"]|\b(True|False|null)\b|<class |object at 0x")


@pytest.fixture
def tokyo(settings):
    settings.TIME_ZONE = "Asia/Tokyo"


def test_no_page_shows_a_time_without_its_zone_or_a_raw_value(ours, admin, tokyo):
    holds.place(rows(EndUser, id=ours.user_id)[0].as_owner(), actor="test", reason="A dispute.")
    pruning.prune()
    ClockMark.objects.update(at=datetime(2020, 1, 1, tzinfo=UTC))
    PruneRun.objects.create(scheduled=True, refusal=clock_jumps.check())
    clock_jumps.check(accept=True)
    ours.terms = ours.terms[:1]

    pages = {path: words(page) for path, page in every_page(admin, ours).items() if page.status_code == 200}

    assert "where about 2020-01-01 00:" in pages[path_of("pruning")]
    for pattern in (WITHOUT_ZONE, RAW):
        found = {
            path: text[max(hit.start() - 40, 0) : hit.end() + 20]
            for path, text in pages.items()
            if (hit := pattern.search(text))
        }
        assert found == {}
    assert moment_text(rows(EndUser, id=ours.user_id)[0].created_at) in pages[path_of("users")]


@pytest.mark.parametrize("use_tz", [True, False])
def test_times_and_periods_are_in_utc_whatever_the_projects_zone(admin, tokyo, settings, use_tz):
    settings.USE_TZ = use_tz
    late = datetime(2026, 3, 1, 23, 30, tzinfo=UTC)  # The next morning in Tokyo.
    PruneRun.objects.create(scheduled=False, started_at=late if use_tz else datetime(2026, 3, 2, 8, 30))

    def shown(**query):
        return "1 Mar 2026, 23:30 UTC" in words(admin.get(path_of("pruning", **query)))

    assert shown() and shown(to="2026-03-01") and shown(**{"from": "2026-03-01", "to": "9999-12-31"})
    assert not (shown(**{"from": "2026-03-02"}) or shown(to="2026-02-28") or shown(to="0001-01-01"))
    assert admin.get("/admin/").status_code == 200


def test_a_bad_period_is_explained_and_what_was_typed_stays(admin):
    PruneRun.objects.create(scheduled=True, started_at=clock.now())
    for query, problem in [
        ({"to": "31/12/2026"}, "“31/12/2026” is not a day"),
        ({"from": "2026-02-02", "to": "2026-02-01"}, "The first day is after the last"),
        ({"days": "x"}, "That period is not on offer"),
    ]:
        page = admin.get(path_of("pruning", by="schedule", **query))
        assert (problem in words(page), page.context["cl"].result_list) == (True, [])
        assert f'name="to" value="{query.get("to", "")}"' in page.text
        assert 'name="by" value="schedule"' in page.text
