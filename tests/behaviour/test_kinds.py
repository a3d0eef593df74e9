import pytest

from tests.behaviour import kinds


@pytest.mark.sqlite_only
def test_every_kind_runs_the_whole_suite_as_the_manual_says():
    skipping = [kind for kind in kinds.KINDS if getattr(kinds.load(kind), "UNSUPPORTED", None)]

    assert skipping == [], "Say in docs/frameworks.md what this framework cannot do."
