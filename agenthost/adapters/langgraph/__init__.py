"""Hosts LangGraph graphs."""

from agenthost.adapters.langgraph.agent import adapt
from agenthost.adapters.langgraph.interrupts import needs_approval

__all__ = ["adapt", "needs_approval"]
