"""Imports the file or module that registers the agents."""

import sys
import threading
from functools import cache
from importlib import import_module
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from agenthost.agents import registry
from agenthost.agents.recognition import missing_extra
from sessions_app.conf import conf

DEMO = "agenthost.demo"
_importing: list[str] = []
_from_a_script = threading.Event()


def use_registered_agents() -> None:
    """For a script that serves its own agents. AGENTHOST_AGENTS may name that script, for other commands."""
    if _importing:
        raise ImproperlyConfigured(
            f"{_importing[0]} starts serving while it is imported. Run it with python, or put that call "
            'under `if __name__ == "__main__":`.'
        )
    _from_a_script.set()


@cache
def load_configured_agents() -> None:
    """Import AGENTHOST_AGENTS, once. With none registered, local mode serves the demo agents."""
    if conf().agents and not _from_a_script.is_set():
        load_agents(conf().agents)
    elif not registry.agents and not conf().hosted:
        load_agents(DEMO)


def load_agents(target: str) -> None:
    path = Path(target).expanduser().resolve() if target.endswith(".py") or "/" in target else None
    if path and not (path.is_file() and path.suffix == ".py"):
        raise ImproperlyConfigured(
            f"There is no Python file {target}. Name the one that registers your agents."
        )
    _add_to_path(Path.cwd())
    name = _importable_name(path) if path else target
    _importing.append(target)
    try:
        module = import_module(name)
    except registry.RegistrationError as error:
        raise ImproperlyConfigured(str(error)) from error
    except ModuleNotFoundError as error:
        missing = error.name or ""
        if cure := missing_extra(error):
            raise ImproperlyConfigured(f"{target} needs {missing}, which is missing. {cure}") from error
        if f"{name}.".startswith(f"{missing}."):
            cure = "Name a file that ends in .py, or a module that Python can import from here."
            raise ImproperlyConfigured(f"There is no module {name}. {cure}") from error
        raise
    finally:
        _importing.pop()
    if path and Path(module.__file__ or "").resolve() != path:
        raise ImproperlyConfigured(f"Python already has a module called {name}. Rename {target}.")
    if not registry.agents:
        raise ImproperlyConfigured(
            f"{target} registers no agent. Use @agenthost.agent or agenthost.register. If it calls "
            "agenthost.serve() in its main(), run it with python."
        )


def _importable_name(path: Path) -> str:
    """The name that importing the file as a module would give it, since checkpoints record class names."""
    root = path.parent
    while (root / "__init__.py").exists():
        root = root.parent
    _add_to_path(root)
    if root.is_relative_to(Path.cwd()) and all(
        part.isidentifier() for part in root.relative_to(Path.cwd()).parts
    ):
        root = Path.cwd()
    return ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def _add_to_path(directory: Path) -> None:
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
