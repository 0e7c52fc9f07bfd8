"""Digests of a function's code that ignore comments, docstrings, annotations and line numbers.

The syntax tree is the same in every Python version, and bytecode is not. So the bytecode is used
only where there is no source, or where the source file has changed since it was imported.
"""

import ast
import collections
import functools
import hashlib
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any

_IGNORED_FIELDS = frozenset({"annotation", "returns", "type_comment", "type_params", "kind"})


def compute_code_digest(code: types.CodeType) -> str:
    bytecode_digest = _hash(_list_bytecode(code))
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename))
    return _index_source(source).get((code.co_qualname, bytecode_digest), bytecode_digest)


def walk_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yields `code` and all the code objects that are nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from walk_code(constant)


@functools.lru_cache(maxsize=64)
def _index_source(source: str) -> dict[tuple[str, str], str]:
    """Maps each function's qualified name and bytecode digest to the digest of its syntax tree."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            module = compile(tree, "<source>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    nodes, codes = collections.defaultdict(list), collections.defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            first_line = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            nodes[first_line, getattr(node, "name", "<lambda>")].append(node)
    for code in walk_code(module):
        codes[code.co_firstlineno, code.co_name].append(code)
    # Several lambdas may share a line. Each is then identified by all of them and its index.
    return {
        (code.co_qualname, _hash(_list_bytecode(code))): _hash([index, _list_tree(nodes[key])])
        for key in nodes
        for index, code in enumerate(codes[key])
    }


def _list_tree(node: Any) -> Any:
    """Omits empty fields, because new Python versions add such fields."""
    if isinstance(node, list):
        return [_list_tree(member) for member in node if not _is_docstring(member)]
    if not isinstance(node, ast.AST):
        return node
    fields = {
        name: _list_tree(value)
        for name, value in sorted(ast.iter_fields(node))
        if name not in _IGNORED_FIELDS and value is not None and value != []
    }
    return type(node).__name__, fields


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _list_bytecode(value: Any) -> Any:
    if isinstance(value, types.CodeType):
        names = value.co_names, value.co_varnames, value.co_freevars
        return value.co_code, value.co_exceptiontable, _list_bytecode(value.co_consts), names
    if isinstance(value, tuple):
        return tuple(map(_list_bytecode, value))
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value


def _hash(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
