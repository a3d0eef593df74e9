"""Every use of Agent Framework's private names. Check these when its version changes."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from functools import partial, wraps
from typing import Any

from agent_framework import (
    Executor,
    FunctionalWorkflow,
    FunctionTool,
    RawAgent,
    ResponseStream,
    RunnerContext,
    Workflow,
    WorkflowAgent,
    WorkflowCheckpoint,
    WorkflowRunState,
)
from agent_framework._middleware import categorize_middleware
from agent_framework._workflows import _checkpoint_encoding, _typing_utils

AnyWorkflow = Workflow | FunctionalWorkflow
RestrictedUnpickler = _checkpoint_encoding._RestrictedUnpickler
REGISTERED_TYPES = _checkpoint_encoding._REGISTERED_CHECKPOINT_TYPE_KEYS
is_instance_of, try_coerce_to_type = _typing_utils.is_instance_of, _typing_utils.try_coerce_to_type
# Other libraries' private names, which their pickles of types, time zones, URLs and patterns spell.
PICKLE_HELPERS = {
    "_operator": ("getitem",),
    "dateutil.tz.tz": ("tzutc", "tzoffset", "tzlocal", "tzfile", "_ttinfo"),
    "dateutil.tz._tzfile": ("tzfile", "_unpickle"),
    "pytz": ("_p", "_UTC", "FixedOffset"),
    "pydantic_core._pydantic_core": ("TzInfo", "Url", "MultiHostUrl"),
    "re": ("_compile",),
}
# The key in a session's state under which a run counts its tool calls.
BUDGET_STATE = "_function_invocation_budget_state"
# What the framework tells a model about a call that the user has denied.
REJECTED = "Error: Tool call invocation was rejected by user."


def is_entered(agent: RawAgent[Any]) -> bool:
    stack: Any = agent._async_exit_stack
    return bool(stack._exit_callbacks)


def set_exit_stack(agent: RawAgent[Any], stack: AsyncExitStack) -> None:
    agent._async_exit_stack = stack


def reply_middleware(middleware: list[Any]) -> list[Any]:
    """Those around a run or a model call, and not around a tool."""
    kinds = categorize_middleware(middleware)
    return [*kinds["agent"], *kinds["chat"]]


def computes_headers(tool: object) -> bool:
    return getattr(tool, "_header_provider", None) is not None


def context_of(workflow: Workflow) -> RunnerContext:
    return workflow._runner_context


def has_storage(workflow: AnyWorkflow) -> bool:
    if isinstance(workflow, Workflow):
        return workflow._runner_context.has_checkpointing()
    return workflow._checkpoint_storage is not None


def is_paused(workflow: AnyWorkflow) -> bool:
    if isinstance(workflow, Workflow):
        return workflow.status == WorkflowRunState.IDLE_WITH_PENDING_REQUESTS
    return bool(workflow._last_pending_request_ids)


async def build_checkpoint(workflow: Workflow) -> WorkflowCheckpoint:
    return await workflow._runner.build_checkpoint()


async def restore_checkpoint(workflow: Workflow, checkpoint: WorkflowCheckpoint) -> None:
    await workflow._runner.restore_checkpoint(checkpoint)


def set_signature(workflow: Workflow, signature: str) -> None:
    workflow._runner._graph_signature_hash = signature


def request_types(executor: Executor) -> Iterable[tuple[Any, Any]]:
    """The type of each request that the executor makes, with the type of its answer."""
    return getattr(executor, "_response_handlers", ())


def copy_memo(workflows: Iterable[Workflow], executors: Iterable[Executor]) -> dict[int, Any]:
    """For `deepcopy`: share what never changes, and drop what belongs to an event loop."""
    memo: dict[int, Any] = {}
    for workflow in workflows:
        context: Any = workflow._runner_context
        memo |= {id(part): part for part in (*workflow.edge_groups, workflow.graph_signature)}
        memo |= {id(part): None for part in (context._event_queue, context._event_queue_loop) if part}
    for executor in executors:
        memo |= {id(value): value for name, value in vars(executor).items() if name.endswith("handler_specs")}
    return memo


def drop_lock(executor: Executor) -> None:
    executor._execution_lock = None


def wrap_tool_calls(
    around: Callable[[FunctionTool, dict[str, Any], Callable[[], Awaitable[Any]]], Awaitable[Any]],
) -> None:
    """Have `around` run each tool's function, which comes after all middleware and validation."""
    invoke = FunctionTool._invoke_function

    @wraps(invoke)
    async def invoke_inside(tool: FunctionTool, call_kwargs: Any) -> Any:
        return await around(tool, dict(call_kwargs), partial(invoke, tool, call_kwargs))

    FunctionTool._invoke_function = invoke_inside  # type: ignore[method-assign, assignment]


def error_of(stream: ResponseStream[Any, Any]) -> BaseException | None:
    """What has ended it, while its cleanup hooks run."""
    return stream._stream_error


def prepared_arguments(tool: FunctionTool, arguments: dict[str, Any]) -> dict[str, Any]:
    """As the tool's function gets them. Raises TypeError if they do not fit."""
    return tool._prepare_arguments(arguments)


def mcp_remote_name(tool: FunctionTool) -> str | None:
    return (tool.additional_properties or {}).get("_mcp_remote_name")


def mcp_annotations(tool: FunctionTool) -> Any:
    """What the tool's MCP server says of it, or None."""
    name = mcp_remote_name(tool)
    if name is None or not inspect.isfunction(tool.func):
        return None
    server = inspect.getclosurevars(tool.func).nonlocals.get("mcp_tool")
    return server and server._tool_annotations_by_name.get(name)


def watch_workflows(
    built: Callable[[AnyWorkflow], None], starting: Callable[[AnyWorkflow, Any], None]
) -> None:
    """Call `built` for each new workflow, and `starting` before each run, with that run's storage."""

    def watch(kind: Any) -> None:
        # Unlike `run`, this is looked up at each call, so a method that was bound earlier comes here too.
        init, run = kind.__init__, kind._run_core

        @wraps(init)
        def watched_init(workflow: AnyWorkflow, *arguments: Any, **keywords: Any) -> None:
            init(workflow, *arguments, **keywords)
            built(workflow)

        @wraps(run)
        def watched_run(workflow: AnyWorkflow, *arguments: Any, **keywords: Any) -> Any:
            starting(workflow, keywords.get("checkpoint_storage"))
            return run(workflow, *arguments, **keywords)

        kind.__init__, kind._run_core = watched_init, watched_run

    watch(Workflow)
    watch(FunctionalWorkflow)


def redirect_workflow_agents(runner_for: Callable[[Workflow], Callable[..., Any] | None]) -> None:
    """Have a WorkflowAgent take its events from the function that `runner_for` gives, if it gives one."""
    kind: Any = WorkflowAgent
    run = kind._run_core

    @wraps(run)
    def redirected(
        agent: WorkflowAgent,
        messages: Any,
        checkpoint_id: Any,
        storage: Any,
        streaming: bool,
        **keywords: Any,
    ) -> Any:
        if runner := runner_for(agent.workflow):
            return runner(messages, streaming, **keywords)
        return run(agent, messages, checkpoint_id, storage, streaming, **keywords)

    kind._run_core = redirected
