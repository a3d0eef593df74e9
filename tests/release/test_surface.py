import re
from pathlib import Path

import pytest

from tests.release.surface import surface
from tests.support.processes import ROOT

PROMISED = Path(__file__).with_name("surface.txt").read_text().splitlines()
pytestmark = pytest.mark.sqlite_only


def test_what_the_manual_has_shown_is_still_there():
    assert set(PROMISED) - set(surface()) == set(), "Put these back, or add an upgrade step to CHANGELOG.md."


def test_nothing_is_promised_that_the_manual_does_not_show():
    manual = " ".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    shown = set(re.findall(r"\w+", manual.lower().replace("-", "_")))
    # Routes are in the reference at /docs. An argument that is passed by position needs no name.
    named = [re.sub(r"\((\d|\*).*| <.*", "", line) for line in PROMISED if not line.startswith("route")]
    last_words = {line: re.findall(r"\w+", line.lower().replace("-", "_"))[-1] for line in named}

    assert [line for line, word in last_words.items() if not {word, word.strip("_")} & shown] == []
