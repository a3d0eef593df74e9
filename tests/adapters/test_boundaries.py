"""The built-in adapters use only what the manual offers to any, and keep private names apart."""

import ast
import re
from importlib import import_module

import pytest

import agenthost.adapters
from agenthost import Turn
from tests.support.processes import ROOT

pytestmark = pytest.mark.sqlite_only
BUILT_IN = sorted(path.parent for path in ROOT.glob("agenthost/adapters/*/__init__.py"))
PUBLIC = ("agenthost", "agenthost.adapters", "agenthost.toolboxes")
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# A named tuple's method, a module that pickles name, the host's own marker, and the ends of type names.
NOT_PRIVATE = {"_replace", "_operator", "_agenthost_template", "_call", "_result", "_tool_call"}
MANUAL = (ROOT / "docs/adapters.md").read_text()
each_adapter = pytest.mark.parametrize(
    "folder", [*BUILT_IN, ROOT / "tests/toy/src/toybots"], ids=lambda f: f.name
)


def nodes_in(path):
    return list(ast.walk(ast.parse(path.read_text())))


def imports_in(path):
    """Each as its module and name. A whole module has the name "*"."""
    for node in nodes_in(path):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "*") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ((node.module, alias.name) for alias in node.names)


def private_names_in(path):
    """Those that it imports, or reads from an object, or spells in a string, and does not itself define."""
    nodes, found = nodes_in(path), set()
    on_self = [n for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) in ("self", "cls")]
    defined = {node.attr for node in on_self if isinstance(node.ctx, ast.Store)}
    defined |= {node.name for node in nodes if isinstance(node, DEFINITIONS)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and not (node in on_self and node.attr in defined):
            found.add(node.attr)
        elif isinstance(node, ast.keyword):
            found.add(node.arg)
        elif isinstance(node, ast.Constant) and node.value not in defined:
            found.add(node.value)
    found.update(part for module, name in imports_in(path) for part in (*module.split("."), name))
    found -= NOT_PRIVATE
    return {name for name in found if isinstance(name, str) and re.fullmatch(r"_[A-Za-z]\w*", name)}


def is_documented(name):
    return re.search(rf"`[^`\n]*\b{name}\b[^`\n]*`", MANUAL) is not None


@each_adapter
def test_an_adapter_imports_only_documented_names_of_the_host(folder):
    own = f"agenthost.adapters.{folder.name}."
    imported = {
        (module, name)
        for path in folder.rglob("*.py")
        for module, name in imports_in(path)
        if module.partition(".")[0] in ("agenthost", "sessions_app", "checkpoints_app")
        and not f"{module}.".startswith(own)
    }
    public = {
        (module, name) for module in PUBLIC for name in import_module(module).__all__ if is_documented(name)
    }

    assert imported
    assert imported - public == set()


def test_every_helper_is_documented():
    assert [name for name in agenthost.adapters.__all__ if not is_documented(name)] == []


@each_adapter
def test_only_an_adapters_private_modules_use_private_names_and_none_of_the_hosts(folder):
    used = {path.name: names for path in folder.rglob("*.py") if (names := private_names_in(path))}

    assert set().union(*used.values()).isdisjoint([*dir(Turn), *Turn.__dataclass_fields__])
    assert [name for name in used if not name.startswith("private")] == []
