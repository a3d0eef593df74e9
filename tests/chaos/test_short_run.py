import subprocess
import sys

import pytest

from tests.support.processes import ROOT
from tests.support.servers import need

pytestmark = [pytest.mark.e2e, pytest.mark.postgresql_only]


def chaos(*arguments):
    need("redis-server")
    command = [sys.executable, "-m", "tests.chaos", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_one_fault_of_each_kind_breaks_no_guarantee():
    run = chaos("--turns", "200", "--faults", "5")
    assert (run.returncode, run.stdout.endswith("5 faults, 0 violations\n")) == (0, True), (
        run.stdout + run.stderr
    )


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_the_checker_notices_broken_fencing():
    # A worker that is frozen between two turns overwrites nothing, and the checker then has nothing to find.
    for _ in range(4):
        run = chaos("--turns", "50", "--faults", "1", "--break-fencing")
        assert run.stdout.endswith(" violations\n"), run.stdout + run.stderr
        if "is stored differently" in run.stdout:
            break
    assert (run.returncode, "is stored differently" in run.stdout) == (1, True), run.stdout + run.stderr
