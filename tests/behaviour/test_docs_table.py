import re
from pathlib import Path

import pytest

from tests.behaviour import kinds
from tests.support.processes import ROOT


@pytest.mark.sqlite_only
def test_the_table_in_the_docs_is_the_suite():
    files = [path for path in Path(__file__).parent.glob("test_*.py") if path != Path(__file__)]
    tests = [name for path in files for name in re.findall(r"^def (test_\w+)", path.read_text(), re.M)]
    reasons = [getattr(kinds.load(kind), "UNSUPPORTED", {}) for kind in kinds.KINDS]
    rows = re.findall(r"\| `(test_\w+)` \| (.*) \|$", (ROOT / "docs/frameworks.md").read_text(), re.M)

    assert {name: cells.split(" | ") for name, cells in rows} == {
        name: [f"no: {its[name]}" if name in its else "yes" for its in reasons] for name in tests
    }
