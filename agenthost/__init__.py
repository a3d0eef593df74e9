"""Serve any Python agent over the OpenAI Responses protocol."""

from agenthost.agents.actions import Action
from agenthost.agents.adapter import Adapter, Inspection
from agenthost.agents.outputs import (
    ApprovalRequest,
    Citation,
    Commentary,
    ConsentRequest,
    File,
    FunctionCall,
    Incomplete,
    MessageBreak,
    Output,
    Progress,
    Question,
    Reasoning,
    Replacement,
    ToolCall,
    Usage,
)
from agenthost.agents.registry import RegistrationError
from agenthost.agents.steps import ModelCall
from agenthost.agents.stores import AnonymousUserError
from agenthost.agents.toolbox import Toolbox
from agenthost.agents.turn import Answer, Decision, Identity, Outcome, Turn, current_turn
from agenthost.protocol.errors import ApiError
from agenthost.python_api import arun, erase_user, export_user, run
from agenthost.registration import agent, lifespan, register
from agenthost.replies import Reply
from agenthost.script import aserve, serve

__all__ = [
    "Action",
    "Adapter",
    "AnonymousUserError",
    "Answer",
    "ApiError",
    "ApprovalRequest",
    "Citation",
    "Commentary",
    "ConsentRequest",
    "Decision",
    "File",
    "FunctionCall",
    "Identity",
    "Incomplete",
    "Inspection",
    "MessageBreak",
    "ModelCall",
    "Outcome",
    "Output",
    "Progress",
    "Question",
    "Reasoning",
    "RegistrationError",
    "Replacement",
    "Reply",
    "ToolCall",
    "Toolbox",
    "Turn",
    "Usage",
    "agent",
    "arun",
    "aserve",
    "current_turn",
    "erase_user",
    "export_user",
    "lifespan",
    "register",
    "run",
    "serve",
]
