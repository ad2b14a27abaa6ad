"""Adding an import to a module's source, in the place where isort and Ruff want it."""

import ast
import sys
from collections.abc import Collection

from ..naming import package_of

_WIDTH = 88
Import = ast.Import | ast.ImportFrom


def add_import(source: str, module: str, name: str, own_packages: Collection[str]) -> str:
    """`source` with `from module import name`. No statement but an import of `module` changes."""
    tree, lines = ast.parse(source), source.rstrip("\n").split("\n") if source else []
    head = _leading_imports(tree)
    if any(name == (alias.asname or alias.name) for node in head for alias in node.names):
        return source

    def rank(node: Import) -> tuple[int, bool, str]:
        if isinstance(node, ast.ImportFrom) and node.level:
            return 3, True, ""
        origin = node.names[0].name if isinstance(node, ast.Import) else node.module or ""
        package = package_of(origin)
        section = 2 if package in own_packages else int(package not in sys.stdlib_module_names)
        return section, isinstance(node, ast.ImportFrom), origin.lower()

    wanted = rank(ast.ImportFrom(module, [ast.alias(name)], 0))
    if module != "flask_queueing":  # The app's, though its folder may be too new to be known.
        wanted = 2, *wanted[1:]
    before = [node for node in head if rank(node) <= wanted]
    after = [node for node in head if rank(node) > wanted]
    new = _statement(module, [name])
    if before and rank(before[-1]) == wanted and _is_plain(before[-1], lines):
        node = before[-1]
        names = [name, *map(ast.unparse, node.names)]
        lines[node.lineno - 1 : node.end_lineno] = _statement(module, names)
    elif before and rank(before[-1])[0] == wanted[0]:
        _insert(lines, before[-1].end_lineno, new)
    elif after and rank(after[0])[0] == wanted[0]:
        _insert(lines, after[0].lineno - 1, new)
    elif before:
        _insert(lines, before[-1].end_lineno, ["", *new])
    elif after:
        _insert(lines, after[0].lineno - 1, [*new, ""])
    elif ast.get_docstring(tree) is not None:
        _insert(lines, tree.body[0].end_lineno, ["", *new])
    else:
        _insert(lines, 0, [*new, ""])
    return "\n".join(lines) + "\n"


def _leading_imports(tree: ast.Module) -> list[Import]:
    found = []
    for node in tree.body[ast.get_docstring(tree) is not None :]:
        if not isinstance(node, Import):
            break
        found.append(node)
    return found


def _is_plain(node: Import, lines: list[str]) -> bool:
    """Whether the statement can be written anew with nothing lost."""
    return not set("#;*") & set("".join(lines[node.lineno - 1 : node.end_lineno]))


def _statement(module: str, names: list[str]) -> list[str]:
    names = sorted(names, key=lambda name: (not name.isupper(), name[0].islower(), name.lower()))
    if len(line := f"from {module} import {', '.join(names)}") <= _WIDTH:
        return [line]
    return [f"from {module} import (", *(f"    {name}," for name in names), ")"]


def _insert(lines: list[str], position: int | None, new: list[str]) -> None:
    lines[position:position] = new
