"""Writes a workflow's checkpoint, and reads it back through an allow-list."""

import dataclasses
import io
import operator
import pickle
import typing
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from types import UnionType
from typing import Any

from agent_framework import Workflow, WorkflowCheckpoint
from pydantic import BaseModel

from agenthost.adapters.agent_framework import private
from agenthost.adapters.agent_framework.discovery import Parts
from agenthost.adapters.agent_framework.graphs import executors_in

# A pending request holds the type of its answer, which may be `list[str]` or a Literal.
_ANNOTATIONS = {
    ("_operator", "getitem"),
    ("types", "GenericAlias"),
    *(("typing", name) for name in ("Any", "Dict", "List", "Literal", "Union")),
}
_LIBRARIES = ("builtins", "typing", "agent_framework", "openai")


class UnlistedType(TypeError):
    """A checkpoint holds a class that is not on the allow-list."""


def application_type(name: str) -> type:
    """Stands in a pickle for the look-up of a listed class. Its module and name are a stored format."""
    raise NotImplementedError("Only Codec.decode can read this pickle.")


class Codec:
    """Allows the framework's types, those that the workflow declares, and the author's `types`.

    An application's class is stored by its name alone, so it can move to another module, or be defined
    inside a factory.
    """

    def __init__(self, workflow: Workflow, parts: Parts, types: Iterable[type]) -> None:
        declared = [*types, *(agent.default_options.get("response_format") for agent in parts.agents)]
        for executor in executors_in(workflow):
            declared += [*executor.input_types, *executor.output_types, *executor.workflow_output_types]
            declared += [kind for pair in private.request_types(executor) for kind in pair]
        classes: set[type] = set()
        _collect(declared, classes)
        uses = Counter(kind.__qualname__ for kind in classes)
        self._by_name = {kind.__qualname__: kind for kind in classes if uses[kind.__qualname__] == 1}
        self._allowed = frozenset(f"{kind.__module__}:{kind.__qualname__}" for kind in classes)

    def encode(self, checkpoint: WorkflowCheckpoint) -> bytes:
        try:
            # Without back-references, whose numbers all shift, each save differs little from the last.
            data = self._dump(checkpoint, fast=True)
        except (ValueError, RecursionError):  # A cycle needs them.
            data = self._dump(checkpoint, fast=False)
        self.decode(data)  # Fails now, rather than days later when someone answers.
        return data

    def decode(self, data: bytes) -> WorkflowCheckpoint:
        reader = _Reader(data, self._allowed | private.REGISTERED_TYPES)
        reader.by_name = self._by_name
        checkpoint: WorkflowCheckpoint = reader.load()
        return checkpoint

    def _dump(self, checkpoint: WorkflowCheckpoint, *, fast: bool) -> bytes:
        writer = _Writer(file := io.BytesIO(), protocol=5)
        writer.by_name, writer.fast = self._by_name, fast
        writer.dump(checkpoint)
        return file.getvalue()


class _Writer(pickle.Pickler):
    by_name: dict[str, type]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and self.by_name.get(value.__qualname__) is value:
            return application_type, (value.__qualname__,)
        if isinstance(value, UnionType):
            return operator.getitem, (typing.Union, value.__args__)
        return NotImplemented


class _Reader(private.RestrictedUnpickler):
    by_name: dict[str, type]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, application_type.__name__):
            return self._listed
        if (module, name) in _ANNOTATIONS:
            return pickle.Unpickler.find_class(self, module, name)
        try:
            return super().find_class(module, name)
        except pickle.UnpicklingError as error:
            raise _unlisted(f"{module}.{name}") from error

    def _listed(self, name: str) -> type:
        if name not in self.by_name:
            raise _unlisted(name)
        return self.by_name[name]


def _unlisted(name: str) -> UnlistedType:
    return UnlistedType(f"A checkpoint holds {name}. Add it to register(..., checkpoint_types=[...]).")


def _collect(annotations: Iterable[Any], classes: set[type]) -> None:
    """Add the application's classes in `annotations`, and those in the fields of these."""
    for annotation in annotations:
        if typing.get_origin(annotation):
            _collect(typing.get_args(annotation), classes)
        elif isinstance(annotation, type) and annotation not in classes and _is_own(annotation):
            classes.add(annotation)
            _collect(_field_types(annotation), classes)


def _is_own(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in _LIBRARIES


def _field_types(kind: type) -> list[Any]:
    if issubclass(kind, BaseModel):
        return [field.annotation for field in kind.model_fields.values()]
    if dataclasses.is_dataclass(kind) or issubclass(kind, tuple | dict):
        with suppress(NameError):  # A name that only a type checker imports.
            return list(typing.get_type_hints(kind).values())
    return []
