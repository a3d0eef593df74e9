"""A workflow's graph: its shape, why it might not resume, and a copy of it for one turn."""

import copy
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from agent_framework import (
    AgentExecutor,
    AgentSession,
    BaseChatClient,
    Executor,
    FunctionTool,
    Workflow,
    WorkflowExecutor,
)

from agenthost.adapters import copy_problem, mark_shared
from agenthost.adapters.agent_framework import orchestrations, private, private_workflows
from agenthost.adapters.agent_framework.discovery import Parts, is_agent
from agenthost.adapters.agent_framework.rewiring import rewire

_GENERATED_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
# Marks an executor that outlives a turn. What a factory has just built has no mark, and needs no copying.
_TEMPLATE = "_agenthost_template"


def nested(workflow: Workflow, path: str = "") -> Iterator[tuple[str, Workflow]]:
    """The workflow and its sub-workflows, each with the prefix that makes its executors' ids unique."""
    yield path, workflow
    for executor in workflow.executors.values():
        if isinstance(executor, WorkflowExecutor):
            yield from nested(executor.workflow, f"{path}{executor.id}/")


def executors_in(workflow: Workflow) -> list[Executor]:
    return [executor for _, graph in nested(workflow) for executor in graph.executors.values()]


def shape_of(workflow: Workflow) -> frozenset[str]:
    """Unlike the framework's own signature, this leaves out the names of modules and of conditions."""
    shape = set()
    for path, graph in nested(workflow):
        shape.add(f"The start {path}{graph.start_executor_id}")
        for executor in graph.executors.values():
            shape.add(f"Executor {path}{executor.id} ({type(executor).__name__})")
            for types in private.request_types(executor):
                names = " -> ".join(getattr(kind, "__name__", "union") for kind in types)
                shape.add(f"The request {names} of {path}{executor.id}")
        for group in graph.edge_groups:
            kind = type(group).__name__
            shape |= {f"The {kind} {path}{edge.source_id} -> {edge.target_id}" for edge in group.edges}
    return frozenset(shape)


def problem_with(workflow: Workflow, parts: Parts) -> str | None:
    """Why the host cannot keep this workflow's checkpoints, and the cure."""
    graphs = [graph for _, graph in nested(workflow)]
    if any(map(private.has_storage, graphs)):
        return "Its workflow brings its own checkpoint storage. Build it without checkpoint_storage."
    if any(found not in graphs for found in parts.workflows):
        return (
            "It runs a second workflow, whose checkpoints the host cannot redirect, and which all users "
            "would share. Add that one to the first as a WorkflowExecutor."
        )
    for executor in executors_in(workflow):
        if _GENERATED_ID.search(executor.id):
            return (
                f"The executor id {executor.id} is generated, so no pause could resume after a restart. "
                "Give the executor a fixed id, or its agent a name."
            )
    cure = "Register a function that builds the workflow."
    return copy_problem(partial(for_one_turn, workflow), "workflow", cure)


def mark_as_template(workflow: Workflow) -> None:
    for part in [*executors_in(workflow), *_managers(workflow).values()]:
        setattr(part, _TEMPLATE, True)


def _managers(workflow: Workflow) -> dict[Executor, Any]:
    """A Magentic builder gives each team a new orchestrator, but may give all of them one manager."""
    teams = [graph.get_start_executor() for _, graph in nested(workflow) if orchestrations.is_magentic(graph)]
    return {orchestrator: private_workflows.manager_of(orchestrator) for orchestrator in teams}


def for_one_turn(workflow: Workflow, memo: dict[int, Any]) -> Workflow:
    """A workflow that shares no executor with any other turn. Agents, tools and clients stay shared."""
    executors = executors_in(workflow)
    managers = _managers(workflow)
    templates = [one for one in executors if hasattr(managers.get(one, one), _TEMPLATE)]
    if not templates:
        return workflow
    # To deepcopy, these are already copied.
    memo |= {
        id(one): one for one in executors if one not in templates and not isinstance(one, WorkflowExecutor)
    }
    memo |= private.copy_memo((graph for _, graph in nested(workflow)), templates)
    # A sub-workflow's own parts are copied as they are, and its executors are among the templates.
    held = [value for one in templates for value in vars(one).values() if not isinstance(value, Workflow)]
    mark_shared(held, memo, _is_service, also_copied=templates)
    own = copy.deepcopy(workflow, memo)
    for executor in executors_in(own):
        private.drop_lock(executor)
    rewire(executors_in(own), memo)
    change_sessions(own, _with_new_id)
    return own


def sessions_in(workflow: Workflow) -> list[tuple[Executor, str, AgentSession]]:
    """Each session, with the executor and the attribute that hold it."""
    held = ((one, name, value) for one in executors_in(workflow) for name, value in vars(one).items())
    return [place for place in held if isinstance(place[2], AgentSession)]


def change_sessions(workflow: Workflow, change: Callable[[Executor, AgentSession], AgentSession]) -> None:
    """Executors that hold sessions of one id get the same object, which a checkpoint alone would split."""
    changed: dict[str, AgentSession] = {}
    for executor, name, session in sessions_in(workflow):
        if session.session_id not in changed:
            changed[session.session_id] = change(executor, session)
        setattr(executor, name, changed[session.session_id])


def _with_new_id(executor: Executor, session: AgentSession) -> AgentSession:
    """Providers key their stores by session id, which would otherwise be the same for all users."""
    new = executor.agent.create_session() if isinstance(executor, AgentExecutor) else AgentSession()
    new.state = session.state
    return new


def _is_service(value: Any) -> bool:
    return is_agent(value) or isinstance(value, BaseChatClient | FunctionTool)
