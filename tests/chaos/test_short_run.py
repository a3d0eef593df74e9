import json
import subprocess
import sys

import pytest

from tests.support.processes import ROOT
from tests.support.servers import need

pytestmark = [pytest.mark.e2e, pytest.mark.postgresql_only]


def chaos(folder, arguments):
    need("redis-server")
    # Beside other tests, a turn's end can be late for want of a processor.
    options = ["--most-leases", "30", "--evidence", folder, *arguments.split()]
    command = [sys.executable, "-m", "tests.chaos", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def assert_passed(run, folder):
    assert (run.returncode, run.stdout.endswith(" 0 violations\n")) == (0, True), run.stdout + run.stderr
    assert not list(folder.iterdir())


@pytest.mark.timeout(900)
def test_one_fault_of_each_kind_breaks_no_guarantee(tmp_path):
    assert_passed(chaos(tmp_path, "--layout basic --turns 200 --faults 5"), tmp_path)


@pytest.mark.thorough
@pytest.mark.timeout(1200)
def test_each_fault_on_each_broker_breaks_no_guarantee_of_the_production_layout(tmp_path):
    need("pgbouncer"), need("rabbitmq-server")
    assert_passed(chaos(tmp_path, "--turns 500 --faults 20"), tmp_path)


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_the_checker_notices_broken_fencing_and_the_run_keeps_its_evidence(tmp_path):
    # A worker that is frozen between two turns overwrites nothing, and the checker then has nothing to find.
    for attempt in range(4):
        (parent := tmp_path / str(attempt)).mkdir()
        run = chaos(parent, "--layout basic --turns 50 --faults 1 --break-fencing")
        assert run.stdout.endswith(" violations\n"), run.stdout + run.stderr
        if "is stored differently" in run.stdout:
            break
    assert (run.returncode, "is stored differently" in run.stdout) == (1, True), run.stdout + run.stderr

    [evidence] = parent.iterdir()
    violations = (evidence / "violations.txt").read_text().splitlines()
    turn_id = next(line.split()[0] for line in violations if "is stored differently" in line)
    journal = map(json.loads, (evidence / "journal.jsonl").read_text().splitlines())
    assert any(entry.get("id") == turn_id and entry.get("ended") for entry in journal)
    assert (evidence / "postgresql/data/PG_VERSION").exists()
    assert list(evidence.glob("worker-*.log"))
