"""The agents behind what releases store since 2.0.0. They need no framework, so they load quickly."""

import json
import os
import socket

import agenthost
from tests.behaviour.ledger import Ledger

IS_FIRST_DEPLOYMENT = "FIRST_DEPLOYMENT" in os.environ
# Long enough to be stored once for a session.
PROMPT = "Be kind. " * 300
_getaddrinfo = socket.getaddrinfo


def _resolve(host, port, *arguments, **options):
    """A stored webhook's URL cannot change, and its receiver has a new port in each run."""
    if host == "hooks.invalid":
        host, port = "127.0.0.1", int(os.environ["RECEIVER_PORT"])
    return _getaddrinfo(host, port, *arguments, **options)


socket.getaddrinfo = _resolve


@agenthost.agent("support" if IS_FIRST_DEPLOYMENT else "helpdesk")
async def helpdesk(turn):
    """Its state is a large one, and holds the sizes of the files that it was given."""
    turn.state.setdefault("padding", "padding " * 1000)
    turn.state["count"] = turn.state.get("count", 0) + 1
    turn.state["sizes"] = turn.state.get("sizes", []) + [len(file.data) for file in turn.files]
    with turn.model_call("small-model", instructions=PROMPT):
        pass
    if turn.text == "look up":
        async with turn.action("find_order", {"order": 7}) as action:
            # Never raised, so that no traceback names a folder.
            action.fail(LookupError("No order 7."))
    yield json.dumps({"count": turn.state["count"], "sizes": turn.state["sizes"], "key": turn.session_key})
    if turn.text == "report":
        yield agenthost.File("report.csv", b"total,40\n", "text/csv")
    yield agenthost.Usage(1000, 100)


def refunds(version):
    async def run(turn):
        for decision in turn.approvals:
            if decision.approved:
                async with turn.action(decision.name, decision.arguments):
                    receipt = Ledger(os.environ["LEDGER"]).pay(**decision.arguments)
                yield agenthost.ToolCall(decision.name, decision.arguments, receipt)
            yield f"Version {version} {'paid' if decision.approved else 'refused'}."
        if turn.text:
            tool, amount = turn.text.split()
            yield agenthost.ApprovalRequest(tool, {"amount": int(amount)})

    return run


for version in ["1"] if IS_FIRST_DEPLOYMENT else ["1", "2"]:
    agenthost.register("refunds", refunds(version), version=version, reviewed=["large"])
