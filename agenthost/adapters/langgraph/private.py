"""Every use of LangGraph's private names. Check these when its version changes."""

from langgraph._internal import _serde
from langgraph.checkpoint.serde import _msgpack, types
from langgraph.pregel import _task_status

SAFE_MSGPACK_TYPES = _msgpack.SAFE_MSGPACK_TYPES
collect_allowlist_from_schemas = _serde.collect_allowlist_from_schemas
read_task_statuses = _task_status.read_task_statuses
Transcript = types._Transcript
TranscriptEntry = types._TranscriptEntry
TranscriptRef = types._TranscriptRef
TranscriptWrite = types._TranscriptWrite
