"""Writes a workflow's checkpoint, and reads it back through an allow-list."""

import dataclasses
import io
import operator
import pickle
import typing
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from types import UnionType
from typing import Any
from zoneinfo import ZoneInfo

from agent_framework import Content, Message, Workflow, WorkflowCheckpoint
from pydantic import BaseModel

from agenthost.adapters.agent_framework import private
from agenthost.adapters.agent_framework.discovery import Parts
from agenthost.adapters.agent_framework.graphs import executors_in

# By module, what holds plain data and is not on the framework's own list.
_ORDINARY = {
    **private.PICKLE_HELPERS,
    # A pending request holds the type of its answer, which may be `list[str]` or a Literal.
    "typing": ("Annotated", "Any", "Dict", "List", "Literal", "Mapping", "Sequence", "Set", "Tuple", "Union"),
    "collections.abc": ("Mapping", "Sequence"),
    "types": ("GenericAlias", "SimpleNamespace"),
    __name__: ("restored_content", "restored_message"),
    "zoneinfo": ("ZoneInfo",),
    "pydantic_core": ("Url", "MultiHostUrl"),
    "pydantic.networks": ("AnyUrl", "AnyHttpUrl", "HttpUrl", "FileUrl", "NameEmail"),
    "pydantic.types": ("SecretStr", "SecretBytes", "ByteSize"),
    "fractions": ("Fraction",),
    "http": ("HTTPStatus", "HTTPMethod"),
    "ipaddress": tuple(f"IPv{v}{kind}" for v in "46" for kind in ("Address", "Interface", "Network")),
    "uuid": ("SafeUUID",),
    **dict.fromkeys(("pathlib", "pathlib._local"), ("PosixPath", "PurePosixPath", "PureWindowsPath")),
}
_NO_CONTENT, _NO_MESSAGE = (dict.fromkeys(vars(blank)) for blank in (Content("text"), Message("user", [])))
_LIBRARIES = ("builtins", "typing", "agent_framework", "openai")


class UnlistedType(TypeError):
    """A checkpoint holds a class that is not on the allow-list."""


def application_type(name: str) -> type:
    """Stands in a pickle for the look-up of a listed class. Its module and name are a stored format."""
    raise NotImplementedError("Only Codec.decode can read this pickle.")


def restored_content(fields: dict[str, Any]) -> Content:
    """Named in pickles, as is `restored_message`. A content has dozens of fields, and most are None."""
    content = object.__new__(Content)
    content.__dict__ = _NO_CONTENT | fields
    return content


def restored_message(fields: dict[str, Any]) -> Message:
    message = object.__new__(Message)
    message.__dict__ = _NO_MESSAGE | fields
    return message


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
        # A handler that names a class is also sent its subclasses.
        _collect([heir for base in classes for heir in _heirs(base)], classes)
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
        if type(value) is Message:
            return restored_message, (_filled(vars(value)),)
        if type(value) is Content:
            # The framework's own state leaves the service's objects out of annotations.
            return restored_content, (_filled(value.__getstate__() if value.annotations else vars(value)),)
        if isinstance(value, type) and self.by_name.get(value.__qualname__) is value:
            return application_type, (value.__qualname__,)
        if isinstance(value, UnionType):
            return operator.getitem, (typing.Union, value.__args__)
        if type(value) is ZoneInfo:  # Its own way names a method.
            return ZoneInfo, (value.key,)
        if isinstance(value, Enum):  # Early Python 3.11, as in Debian 12, would name an attribute.
            return type(value), (value.value,)
        return NotImplemented


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: held for name, held in fields.items() if held is not None and name != "raw_representation"}


class _Reader(private.RestrictedUnpickler):
    by_name: dict[str, type]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, application_type.__name__):
            return self._listed
        if name in _ORDINARY.get(module, ()):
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


def _collect(annotations: Iterable[Any], classes: set[type], aliases: tuple[Any, ...] = ()) -> None:
    """Add the application's classes in `annotations`, and those in the fields of these."""
    for annotation in annotations:
        if origin := typing.get_origin(annotation):
            generic = [origin] if dataclasses.is_dataclass(origin) else []
            _collect([*typing.get_args(annotation), *generic], classes, aliases)
        elif isinstance(annotation, typing.NewType):
            _collect([annotation.__supertype__], classes)
        elif type(annotation).__name__ == "TypeAliasType" and annotation not in aliases:
            _collect([annotation.__value__], classes, (*aliases, annotation))
        elif isinstance(annotation, type) and annotation not in classes and _is_own(annotation):
            classes.add(annotation)
            _collect(_field_types(annotation), classes)


def _is_own(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in _LIBRARIES


def _heirs(base: type) -> list[type]:
    heirs: list[type] = type.__subclasses__(base)
    heirs = [kind for kind in heirs if kind.__module__ == base.__module__]
    return heirs + [later for kind in heirs for later in _heirs(kind)]


def _field_types(kind: type) -> list[Any]:
    if issubclass(kind, BaseModel):
        return [field.annotation for field in kind.model_fields.values()]
    with suppress(NameError, TypeError):  # A name that only a type checker imports, or no type at all.
        return list(typing.get_type_hints(kind).values())
    return []
