"""Compares what clients were told with what is stored. Each check yields its violations."""

import json
from collections import Counter, defaultdict

# The refusals that a client may meet while instances and the database come and go. In a conversation, a
# turn that its client never heard of may have asked for a review.
EXPECTED = {
    "approval_already_used",
    "approval_awaits_reviewer",
    "conversation_locked",
    "database_unavailable",
    "failed_after_tool",
    "server_draining",
    "user_locked",
}


def violations(record, found, most_leases):
    yield from _processes(record, found, most_leases)
    yield from _effects(record, found)
    yield from (f"{turn_id} is visible to another user" for turn_id in found.shown_to_outsider)
    erased, paid_for = record.erased_turns, {said for said, _ in found.effects}
    for seen in record.turns.values():
        stored = found.endings.get(seen.id)
        faults = [] if seen.id in erased else [*_as_stored(seen, stored, found.streams.get(seen.id))]
        if seen.id in erased and stored:
            faults.append("can be retrieved after its user's erasure")
        for ending in [stored] if stored else seen.endings:
            faults += _as_run(seen, ending, paid_for) if ending.status == "completed" else ()
        yield from (f"{seen.id} {fault}" for fault in faults)


def governance_violations(record, found, stored):
    yield from _reviews(record, found, stored)
    yield from _erasures(record, stored)
    yield from _webhooks(record, stored)
    yield from _ledger(record, stored)


def _processes(record, found, most_leases):
    yield from (f"clients were refused with {kind}" for kind in record.refusals if kind[1] not in EXPECTED)
    yield from (f"{request} was never answered" for request in record.unanswered)
    yield from (f"a client broke down: {error}" for error in record.client_errors)
    yield from (f"{name} logged {crash}" for name, crash in found.crashes.items())
    yield from (f"the process of {name} ended by itself" for name in found.ended_by_themselves)
    if found.leases_until_all_ended > most_leases:
        yield f"turns outlived the last fault by more than {most_leases:g} leases"


def _effects(record, found):
    turns_of = defaultdict(list)
    for said, turn_id in found.effects:
        turns_of[said].append(turn_id)
    for said, turn_ids in turns_of.items():
        if not said.endswith("ship") and len(turn_ids) > 1:
            yield f"{said!r} was paid {len(turn_ids)} times"
        # A turn that resumes may repeat a tool that needs no approval. A retry may not.
        if said.endswith("ship") and len(set(turn_ids)) > 1:
            yield f"{said!r} was shipped again by a retry"
    completed = Counter(
        seen.request
        for seen in record.turns.values()
        if seen.request and seen.id in found.endings and found.endings[seen.id].status == "completed"
    )
    yield from (f"the request {request} completed {n} turns" for request, n in completed.items() if n > 1)


def _as_stored(seen, stored, stream):
    if not stored:
        yield "was acknowledged and is lost"
        return
    if not seen.endings:
        yield "never ended for its client"
    for ending in seen.endings:
        # A chat completion's text goes on with its pause.
        same_text = stored.status == "completed" and ending.text.partition("\n\n")[0] == stored.text
        if not (ending.digest == stored.digest if ending.digest else same_text):
            yield f"was reported as {ending.status} and is stored differently, as {stored.status}"
    if seen.streams - {stream} or not seen.stream_is_in_order:
        yield "was streamed with a gap, a repeat or a change"


def _as_run(seen, ending, paid_for):
    try:
        given = json.loads(ending.text.partition("\n\n")[0])
    except ValueError:
        yield "completed without its agent's reply"
        return
    if {given["user"], *(said.split()[0] for said in given["heard"] + given["state"])} != {seen.user}:
        yield "was given another user's data"
    if seen.history not in (None, given["heard"]) or given["state"] != given["heard"]:
        yield "was given the wrong history or state"
    if seen.acts_on and ending.ran_tool and seen.acts_on not in paid_for:
        yield "reports a payment that was not made"


def _reviews(record, found, stored):
    refunded = {said for said, _ in found.effects if said.endswith("refund")}
    audited, allowed = Counter(stored.audited_decisions), set()
    for review in record.reviews:
        if review.let_user_approve:
            yield f"{review.id} was approved by its own user"
        if len(review.accepted) > 1:
            yield f"{review.id} accepted two decisions"
        if not (row := stored.approvals.get(review.id)):
            yield f"{review.id} was asked for and is lost"
            continue
        if review.wishes.get(row.reviewer) != row.status or review.accepted[:1] not in ([], [row.reviewer]):
            yield f"{review.id} is not stored as it was decided, but as {row.status} by {row.reviewer!r}"
        if audited[review.id] != 1:
            yield f"{review.id} has {audited[review.id]} decisions in the audit log"
        if not row.next_id:
            yield f"{review.id} was decided, and no turn went on"
        if row.status == "approved":
            allowed.add(review.said)
            if row.was_undisturbed and review.said not in refunded:
                yield f"{review.id} was approved, and its tool never ran"
    yield from (f"{said!r} was paid without a reviewer's yes" for said in refunded - allowed)


def _erasures(record, stored):
    receipts = defaultdict(list)
    for _, subject, is_finished in stored.receipts:
        receipts[subject].append(is_finished)
    for erasure in record.erasures:
        yield from (f"{turn_id} was reached after its user's erasure" for turn_id in erasure.reached)
        if erasure.subject in stored.subjects:
            yield f"user {erasure.subject} was erased, and still has rows"
        if receipts[erasure.subject] != [True]:
            yield f"user {erasure.subject} does not have exactly one receipt that is completed"


def _webhooks(record, stored):
    owed = {(f"response.{status}", turn_id) for turn_id, status in stored.background.items()}
    owed |= {("approval.requested", approval) for approval in stored.approvals}
    owed |= {("approval.decided", one) for one, row in stored.approvals.items() if row.status != "pending"}
    owed |= {("user.erased", receipt) for receipt, _, is_finished in stored.receipts if is_finished}
    ids, erased = defaultdict(set), record.erased_turns
    for event in record.events:
        ids[event.type, event.object_id].add(event.id)
        if not event.is_signed:
            yield f"{event.id} has a wrong signature"
    accepted = {(event.type, event.object_id) for event in record.events if event.was_accepted}
    yield from (f"{kind} of {about} was never delivered" for kind, about in owed - accepted)
    for (kind, about), event_ids in ids.items():
        if (kind, about) not in owed and about not in erased:
            yield f"{kind} of {about} was sent, and is not what is stored"
        if len(event_ids) > 1:
            yield f"{kind} of {about} was sent under {len(event_ids)} ids"


def _ledger(record, stored):
    yield from (f"a command failed: {said}" for said in stored.failed_commands)
    if [entry[:2] for entry in stored.ledger] != [entry[:2] for entry in stored.audit]:
        yield "the ledger does not hold the audit log's entries, each once and in order"
    with_facts = {number for number, _, has_fact in stored.ledger if has_fact}
    for number, _, action in stored.audit:
        if action.startswith(("approval.", "erase.")) and number not in with_facts:
            yield f"the ledger cannot replay entry {number}, {action}"
    for erasure in record.erasures:
        if erasure.subject in stored.restored_subjects:
            yield f"a restore brought back user {erasure.subject}"
    for approval, row in stored.approvals.items():
        if row.status != "pending" and approval in stored.restored_approvals:
            yield f"a restore reopened {approval}"
