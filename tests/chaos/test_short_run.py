import subprocess
import sys

import pytest

from tests.support.processes import ROOT
from tests.support.servers import need

pytestmark = [pytest.mark.e2e, pytest.mark.postgresql_only]


def chaos(*arguments):
    need("redis-server")
    command = [sys.executable, "-m", "tests.chaos", "--turns", "200", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_one_fault_of_each_kind_breaks_no_guarantee():
    run = chaos("--faults", "5")
    assert (run.returncode, run.stdout.endswith("5 faults, 0 violations\n")) == (0, True), (
        run.stdout + run.stderr
    )


def test_the_checker_notices_broken_fencing():
    run = chaos("--faults", "1", "--break-fencing")
    assert (run.returncode, "is stored differently" in run.stdout) == (1, True), run.stdout + run.stderr
