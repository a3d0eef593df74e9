"""The public helpers for adapters, which docs/adapters.md describes. Each subpackage is one adapter."""

from agenthost.adapters.options import (
    UsageMeter,
    check_options,
    client_functions,
    requested_schema,
    tool_choice,
    value_for,
    value_problems,
)
from agenthost.adapters.replay import Exchange, Step, steps_in
from agenthost.adapters.transcript import Transcript, transcribed
from agenthost.adapters.withheld import note_withheld, withheld_before_deletion, without_ids
from agenthost.agents.adapter import STORED_OUTPUT, WORKFLOW_CHECKPOINTING
from agenthost.agents.copying import copy_problem, mark_shared
from agenthost.agents.fields import CONSTRAINTS, HINTS, INPUTS, Unsupported
from agenthost.agents.files import output_for, reply_of, text_file_in
from agenthost.agents.objects import code_names, reachable
from agenthost.agents.outputs import HOST_LABEL
from agenthost.agents.reviewed import KnownTool, ToolList
from agenthost.agents.steps import instructions_of, reported_usage
from agenthost.agents.stores import Checkpoints, Memory
from agenthost.agents.tool_limits import ToolLimits
from agenthost.agents.turn import denial
from agenthost.protocol.fields import present
from agenthost.protocol.items import Item, is_user_message, text_of
from agenthost.protocol.wire import json_text, well_formed

__all__ = [
    "CONSTRAINTS",
    "HINTS",
    "HOST_LABEL",
    "INPUTS",
    "STORED_OUTPUT",
    "WORKFLOW_CHECKPOINTING",
    "Checkpoints",
    "Exchange",
    "Item",
    "KnownTool",
    "Memory",
    "Step",
    "ToolLimits",
    "ToolList",
    "Transcript",
    "Unsupported",
    "UsageMeter",
    "check_options",
    "client_functions",
    "code_names",
    "copy_problem",
    "denial",
    "instructions_of",
    "is_user_message",
    "json_text",
    "mark_shared",
    "note_withheld",
    "output_for",
    "present",
    "reachable",
    "reply_of",
    "reported_usage",
    "requested_schema",
    "steps_in",
    "text_file_in",
    "text_of",
    "tool_choice",
    "transcribed",
    "value_for",
    "value_problems",
    "well_formed",
    "withheld_before_deletion",
    "without_ids",
]
