import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tests.behaviour.steps import shown
from tests.support.client import decide, refusal

SERVED = "tests.adapters.agent_framework.served"


@pytest.mark.e2e
def test_a_pause_outlives_a_kill_a_prune_and_a_bad_deploy_and_is_approved_once(
    deployment, model, ledger, tmp_path
):
    steps = tmp_path / "steps"
    deployment.env |= {"MODEL_URL": model.url, "LEDGER": str(ledger.path), "STEPS": str(steps)}
    first = deployment.serve(SERVED)
    paused = first.user("alice").say("pay 5", conversation="claim")
    first.user("bob").say("hello", conversation="finished")
    first.kill()

    pruned = deployment.run("prune", "--json", AGENTHOST_PRUNE_GRACE_SECONDS="0")
    assert json.loads(pruned.stdout)["checkpoints_deleted"] > 0

    assert deployment.run("preflight", SERVED).returncode == 0
    reshaped = deployment.run("preflight", SERVED, LAST_STEP="renamed")
    [stranded] = [line for line in reshaped.stdout.splitlines() if line.startswith("STRANDED")]
    assert (reshaped.returncode, "a-subject/u-alice/c-claim" in stranded) == (1, True)

    bad = deployment.serve(SERVED, LAST_STEP="renamed")
    assert bad.user("alice").refusal(decide(paused), conversation="claim") == (400, "checkpoint_incompatible")
    bad.kill()

    servers, together = [deployment.serve(SERVED) for _ in range(2)], Barrier(20, timeout=60)

    def approve(number):
        caller = servers[number % 2].user("alice")
        together.wait()
        return caller.post(decide(paused), previous_response_id=paused["id"])

    with ThreadPoolExecutor(20) as pool:
        replies = sorted(pool.map(approve, range(20)), key=lambda reply: reply.status_code)

    assert shown(replies[0].json()) == {"heard": ["pay 5"], "results": ["receipt 5"]}
    assert Counter(map(refusal, replies[1:])) == {(400, "approval_already_used"): 19}
    assert ledger.entries == [("alice", 5)]
    assert steps.read_text().split() == ["check", "check", "report", "report"], "once for each user"
    assert len(model.requests) == 3
