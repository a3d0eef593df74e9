"""Every way in which a turn can end without completing."""

from agenthost.protocol.response import Failure

CANCELLED = Failure("cancelled", "The turn was cancelled.", status="cancelled")
ABANDONED = Failure("cancelled", "An earlier try of this request was cancelled.")
AGENT_ERROR = Failure("agent_error", "The agent failed. Its operator can see why.")
TIME_LIMIT = Failure("time_limit", "The agent ran past its time limit.")
OUTPUT_LIMIT = Failure("output_limit", "The agent's output is larger than this server allows.")
STATE_LIMIT = Failure("state_limit", "The agent's state is larger than this server allows.")
NEEDS_STORE = Failure(
    "approval_requires_store",
    "The agent has to pause for an approval or an answer, which needs store=true. "
    "For a client that cannot send that, an operator can run `agenthost policy set --unstored keep`.",
)
CHECKPOINT_FAILED = Failure("checkpoint_failed", "A checkpoint could not be saved, so the run was stopped.")
NOT_RECORDED = Failure(
    "action_not_recorded", "A tool call could not be recorded, so the tool was not started."
)
NOT_APPROVED = Failure(
    "tool_not_approved", "A tool call lacked the reviewer's approval that it needs, so it was not started."
)
RAN_UNAPPROVED = Failure(
    "tool_not_approved", "The agent reported a tool call that lacked the reviewer's approval that it needs."
)
SHUTDOWN = Failure("server_shutdown", "The server shut down before the turn ended.")
INTERRUPTED = Failure("interrupted", "The process that ran this turn stopped responding.")
NEVER_STARTED = Failure("queue_timeout", "No worker took this turn in time.")
TAMPERED = Failure(
    "hosted_session_identity_mismatch", "What is stored was altered, or does not belong to the caller."
)
NOT_STORED = Failure(
    "storage_unavailable",
    "The database did not confirm this turn. Retrieve the response to see how it ended.",
)
RESTORED = Failure("interrupted", "The database was restored from a backup before this turn had ended.")
NOT_STARTED = Failure("interrupted", "The database was unavailable, so the agent was not started.")
NO_ROOM = Failure("server_busy", "The server had no room for the files of this history. Try again.")
