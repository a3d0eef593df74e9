"""What an end user who calls the host themselves may send, and may see."""

from contextlib import aclosing
from typing import Any

from agenthost.agents import registry
from agenthost.agents.adapter import Inspection
from agenthost.agents.turn import Identity
from agenthost.protocol import redaction
from agenthost.protocol.errors import invalid
from agenthost.protocol.events import Batches
from agenthost.protocol.items import Item, is_from_agent, parts_of
from agenthost.protocol.request import forced_tools
from agenthost.protocol.tools import functions_in
from agenthost.protocol.transcripts import is_visible
from agenthost.runtime import input_files, inputs, records, stored
from agenthost.runtime.history import History
from sessions_app.models import Approval
from sessions_app.scopes import Owner
from sessions_app.stores import approvals

_WHEN = "when the end user calls directly"
# A model service reads any other URL, such as gs:// or s3://, under the operator's account.
_PUBLIC_URLS = ("https://", "http://", "data:")
_SERVICE_FILES = "generativelanguage.googleapis.com"


def is_restricted(identity: Identity, agent: str) -> bool:
    """Whether the caller may speak only as the user."""
    return identity.direct and not _all_versions_set(agent, "allow_user_instructions")


def sees_results(identity: Identity, agent: str) -> bool:
    return not identity.direct or shows_results(agent)


def shows_results(agent: str) -> bool:
    return _all_versions_set(agent, "show_tool_results")


def shown(identity: Identity, agent: str, answer: dict[str, Any]) -> dict[str, Any]:
    """An item or a Response, as this caller may see it."""
    return answer if sees_results(identity, agent) else redaction.redacted(answer)


def shown_stream(identity: Identity, agent: str, batches: Batches) -> Batches:
    async def without_results() -> Batches:
        async with aclosing(batches):
            async for batch in batches:
                batch[:] = redaction.redacted_events(batch)
                yield batch

    return batches if sees_results(identity, agent) else without_results()


def check_options(identity: Identity, agent: str, inspection: Inspection, echo: dict[str, Any]) -> None:
    if not is_restricted(identity, agent):
        return
    if echo.get("instructions"):
        raise invalid("instructions", f"may not be sent {_WHEN}")
    # The agent's own tool wins over a function of the same name.
    offered = {tool["name"] for tool in functions_in(echo.get("tools", ()))} - inspection.tools
    forced = forced_tools(echo)
    if forced is not None and not (offered and offered.issuperset(forced)):
        raise invalid("tool_choice", f"may insist only on the request's own functions {_WHEN}")


def checked(
    identity: Identity,
    owner: Owner,
    agent: str,
    items: list[Item],
    param: str,
    *,
    history: History,
    as_sent: list[Item],
    known: int = 0,
) -> list[Item]:
    """`items`, with the host's own record in place of each one that only an agent can produce.

    The first `known` are left out, since the history stands for their transcript.
    """
    if identity.direct:
        _check_files(items, param, as_sent)
    if not is_restricted(identity, agent):
        return items[known:]
    if any(item.get("role") in ("system", "developer") for item in items):
        raise invalid(param, f"may not hold system or developer messages {_WHEN}")
    # What a transcript leaves out was not matched, and is checked there too.
    to_check = {
        index
        for index, item in enumerate(items)
        if is_from_agent(item) and (index >= known or not (is_visible(item) or item["type"] == "compaction"))
    }
    found: dict[int, list[Item]] = {}
    if to_check:
        view = (lambda item: item) if sees_results(identity, agent) else redaction.redacted_item
        referenced = {item["id"] for item in as_sent if item["type"] == "item_reference"}
        # Compared with what the caller was shown, or a refusal would tell a right guess from a wrong one.
        sent = [view(item) if item["id"] in referenced else item for item in items]
        found = records.find(owner, agent, sent, to_check, stored.decode_items(history), view)
    if unknown := to_check - found.keys():
        item = items[index := min(unknown)]
        kind = "an assistant message" if item["type"] == "message" else f"a {item['type']} item"
        raise invalid(
            inputs.param_of(param, items, index, as_sent),
            f"is {kind} that this agent did not produce at that point",
        )
    items = [one for index, item in enumerate(items[known:], known) for one in found.get(index, [item])]
    inputs.check_outputs_have_calls(history, items, param, questions_too=True)
    return _with_recorded_decisions(owner, agent, items, param, as_sent)


def _all_versions_set(agent: str, permission: str) -> bool:
    """Versions share their sessions, so the strictest one counts."""
    return agent in registry.agents and all(getattr(one, permission) for one in registry.versions(agent))


def _check_files(items: list[Item], param: str, as_sent: list[Item]) -> None:
    for index, item in enumerate(items):
        for part in parts_of(item):
            # No other item can hold an id that is not of the caller's own file.
            is_foreign = "attachments" in item and "file_id" in part and not input_files.id_in(part)
            urls = [part[key].lower() for key in ("image_url", "file_url") if key in part]
            if is_foreign or any(
                not url.startswith(_PUBLIC_URLS) or _SERVICE_FILES in url[:300] for url in urls
            ):
                rule = f"may not name a file of the model service {_WHEN}. Send its data or a public URL"
                raise invalid(inputs.param_of(param, items, index, as_sent), rule)


def _with_recorded_decisions(
    owner: Owner, agent: str, items: list[Item], param: str, as_sent: list[Item]
) -> list[Item]:
    """A decision that came too late stays in a client's history, and must not read as if it had counted."""
    decisions = [item for item in items if item["type"] == "mcp_approval_response"]
    known = approvals.by_ids(owner, [item["approval_request_id"] for item in decisions])
    settled = []
    for index, item in enumerate(items):
        if item["type"] == "mcp_approval_response":
            row = known.get(item["approval_request_id"])
            if row is None or row.session.agent != agent:
                raise invalid(
                    inputs.param_of(param, items, index, as_sent),
                    "decides an approval that this agent did not ask for",
                )
            if row.decided_at:
                item = item | {"approve": row.status == Approval.Status.APPROVED}
        settled.append(item)
    return settled
