"""Short hashes of code, which tell the results of two versions of it apart."""

import ast
import dis
import functools
import hashlib
import importlib.util
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import fastfocus
from fastfocus.files import short_hash

_ALWAYS_LIBRARIES = sys.stdlib_module_names | {"fastfocus"}


def _syntax(node: Any) -> Any:
    """A syntax tree as plain data, less docstrings and the empty fields that new Pythons add."""
    if isinstance(node, list):
        return [_syntax(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: _syntax(x) for name, x in ast.iter_fields(node) if x not in (None, [])}
    return [type(node).__name__, fields]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@functools.cache
def _of_module(module: str) -> str:
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    tree = ast.parse(Path(spec.origin).read_bytes())
    package, imported = module.rpartition(".")[0], set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == package:
            imported |= {f"{package}.{each.name}" for each in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module == "fastfocus":
            homes = {fastfocus.HOMES.get(each.name, "") for each in node.names}
            homes.discard("agents.registry")  # Registering a learner changes none of its numbers.
            imported |= {
                x for home in homes if (x := f"fastfocus.{home}").startswith(f"{package}.")
            }
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith(f"{package}."):
            imported.add(str(node.module))
    return short_hash([_syntax(tree), of_modules(*sorted(imported))])


def of_modules(*modules: str) -> str:
    """Of some of our modules, each with those in its own package that it imports.

    Comments, docstrings and layout do not count.
    """
    return short_hash(list(map(_of_module, modules)))


def _global_names(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    loads = (each for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    return {each.argval for each in loads}.union(*map(_global_names, inner))


def _is_library(module: str) -> bool:
    """Whether it is installed, as opposed to being a script, a notebook or a file beside them."""
    package = module.partition(".")[0]
    file = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return package != "__main__" and bool(installed or package in _ALWAYS_LIBRARIES)


def _public(holder: Any) -> dict[str, Any]:
    """The attributes of a class or a module, less those that Python adds."""
    return {name: x for name, x in vars(holder).items() if callable(x) or name[:2] != "__"}


def _described(value: Any, home: str | None = None, within: tuple[int, ...] = ()) -> Any:
    """A value as plain data. A library's code is only named, unless that is the package `home`.

    The first function or class to be met is at home, so a user's installed rule is read too.
    """
    if id(value) in within:
        return "itself"

    def inner(part: Any) -> Any:
        return _described(part, home, (*within, id(value)))

    if value is None or isinstance(value, bool | int | float | str | bytes):
        return repr(value)
    if isinstance(value, Mapping):
        return [[inner(key), inner(part)] for key, part in value.items()]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=str)
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(jnp.asarray(value)) if is_key else value)
        return hashlib.sha256(array.tobytes()).hexdigest()
    if isinstance(value, types.ModuleType):
        return value.__name__ if _is_library(value.__name__) else inner(_public(value))
    if isinstance(value, types.CodeType):
        return inner([value.co_code, value.co_consts, value.co_names])
    if isinstance(value, types.MethodType):
        return inner([value.__func__, value.__self__])
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])

    is_function = isinstance(value, types.FunctionType)
    kind = value if isinstance(value, type) else type(value)
    module = value.__globals__.get("__name__", "") if is_function else kind.__module__
    if _is_library(module) and hasattr(value, "__wrapped__"):  # As by jax.jit.
        return inner(value.__wrapped__)
    home = module.partition(".")[0] if home is None else home
    closed = [cell.cell_contents for cell in value.__closure__ or ()] if is_function else []
    if _is_library(module) and module.partition(".")[0] != home:
        return inner([value.__qualname__ if is_function else kind.__qualname__, closed])
    if is_function:
        names = sorted(_global_names(value.__code__) & value.__globals__.keys())
        read = {name: value.__globals__[name] for name in names}
        return inner([value.__code__, value.__defaults__, value.__kwdefaults__, closed, read])
    if value is kind:
        return inner([_public(kind), kind.__bases__])
    return inner([kind, getattr(value, "__dict__", None)])


def of_functions(*functions: Any) -> str:
    """Of a user's functions, the values that they read, and the helpers that they call.

    They may have been typed into a notebook and have no file, so this reads their bytecode, and
    changes with Python's minor version too.
    """
    return short_hash(_described(functions))
