"""What the commands share: parsing, and ending with one clear message."""

import atexit
import dataclasses
import errno
import functools
import gc
import importlib
import inspect
import math
import operator
import sys
import typing
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from fastfocus.config.learners import LearnerSettings, kinds, settings_class
from fastfocus.config.loading import convert, fields_with, owners
from fastfocus.config.options import Options
from fastfocus.config.presets import load_config
from fastfocus.config.settings import Config
from fastfocus.errors import InputError, Stopped, unknown

Arguments = TypeVar("Arguments")
# EX_TEMPFAIL: nothing is wrong, and the same command will go on.
STOPPED = 75
Settings = Annotated[tyro.conf.FlagConversionOff[Config], tyro.conf.arg(name="")]
RunOptions = Annotated[Options, tyro.conf.arg(name="")]

_IMPORT_HELP = (
    "--import MODULE first imports a module or a .py file of yours, which registers learners, "
    "tasks, pools or mixing rules. Repeat it for each one."
)

_registry = ConstructorRegistry()


@_registry.primitive_rule
def _as_users_write(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    """1e6 and 1_000_000 are whole numbers; true and True are the same."""
    if info.type is not int and not (
        info.type is bool and tyro.conf.FlagConversionOff in info.markers
    ):
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar="INT" if info.type is int else "{true,false}",
        instance_from_str=lambda words: convert(words[0], info.type),
        is_instance=lambda value: isinstance(value, info.type),
        str_from_instance=lambda value: [str(value).lower()],
    )


def _flags(argv: Sequence[str]) -> list[str]:
    return [
        word[2:].partition("=")[0].replace("-", "_")
        for word in argv
        if word.startswith("--") and word != "--"
    ]


def _names(kind: Any) -> list[str]:
    names = ["help", "import"]
    for field in dataclasses.fields(kind):
        nested = {
            "settings": fields_with(),
            "options": [each.name for each in dataclasses.fields(Options)],
        }
        if field.name not in nested and dataclasses.is_dataclass(field.type):
            nested[field.name] = [f"{field.name}.{x.name}" for x in dataclasses.fields(field.type)]
        names += nested.get(field.name, [field.name])
    return names


def _unknown_flag(flag: str, known: Iterable[str]) -> InputError:
    return unknown(
        "option", f"--{flag.replace('_', '-')}", (f"--{name.replace('_', '-')}" for name in known)
    )


def parse(
    kind: type[Arguments],
    argv: Sequence[str],
    command: str | None,
    default: Arguments | None = None,
) -> Arguments:
    for flag in _flags(argv):
        if flag not in _names(kind):
            raise _unknown_flag(flag, _names(kind))
    return tyro.cli(
        kind,
        args=argv,
        description=f"{inspect.getdoc(kind)}\n\n{_IMPORT_HELP}",
        prog=command and f"python -m fastfocus.{command}",
        default=tyro.MISSING_NONPROP if default is None else default,
        registry=_registry,
        config=(tyro.conf.FlagCreatePairsOff,),
    )


def _taken(
    argv: Sequence[str], count: Callable[[str], float]
) -> tuple[list[tuple[str, list[str]]], list[str]]:
    """Splits off the flags for which `count` allows some values, from the other words."""
    taken, others, words = [], [], list(argv)
    while words:
        word = words.pop(0)
        (name,) = _flags([word]) or [""]
        if not (most := count(name)):
            others.append(word)
            continue
        values = word.split("=", 1)[1:]
        while words and len(values) < most and not words[0].startswith("--"):
            values.append(words.pop(0))
        if not values:
            raise InputError(f"{word} needs a value.")
        taken.append((name, values))
    return taken, others


def _import(name: str) -> None:
    if name.endswith(".py"):
        path = Path(name).expanduser().absolute()
        if not path.is_file():
            raise InputError(f"--import: there is no file {name}.")
        sys.path.insert(0, str(path.parent))
        if Path(getattr(importlib.import_module(path.stem), "__file__", "")) != path:
            raise InputError(
                f"--import: Python already has a module called {path.stem}. Rename {name}."
            )
        return
    try:
        importlib.import_module(name)
    except (ModuleNotFoundError, TypeError, ValueError) as error:
        missing = getattr(error, "name", None)
        if name.replace(".", "_").isidentifier() and not f"{name}.".startswith(f"{missing}."):
            raise  # The module itself failed, and its traceback shows where.
        raise InputError(
            f"--import: there is no module '{name}' in this folder or among the installed ones. "
            "Give a module's name, or the path of a .py file."
        ) from None


def learner_flags(argv: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The --agent.* flags as text, and the other words.

    Which learner they are for may be known only once a preset or a run has been read.
    """

    def count(name: str) -> float:
        if not name.startswith("agent."):
            return 0
        if not (found := owners(name)):
            every = {x for kind in kinds() for x in fields_with(settings_class(kind))}
            error = _unknown_flag(name, every)
            raise InputError(f"{error} For a learner of your own, give --import MODULE.")
        several = any(typing.get_origin(field.type) is tuple for field in found.values())
        return math.inf if several else 1

    taken, others = _taken(argv, count)
    return {name: values[0] if len(values) == 1 else values for name, values in taken}, others


def shown_settings(preset: str, learner: dict[str, Any], argv: Sequence[str]) -> Config:
    """The defaults for --help. Without it no learner is imported yet, since that loads JAX."""
    if not {"-h", "--help"} & set(argv):
        return Config(agent=LearnerSettings())
    return load_config(preset, **{key: x for key, x in learner.items() if key == "agent.kind"})


def given_settings(settings: Config, argv: Sequence[str]) -> dict[str, Any]:
    """Those that the command line names, as opposed to the defaults that parsing filled in."""
    return {
        name: operator.attrgetter(name)(settings) for name in _flags(argv) if name in fields_with()
    }


def _collect_less_garbage() -> None:
    """For a process of our own. Collecting is otherwise a sixth of importing, tracing and exit."""
    gc.set_threshold(30_000)
    atexit.register(gc.freeze)


def command(main: Callable[[list[str]], object]) -> Callable[..., int]:
    """Adds --import to `main`, and an exit status. A mistake gets a message and no traceback."""

    @functools.wraps(main)
    def guarded(argv: Sequence[str] | None = None) -> int:
        if argv is None:
            _collect_less_garbage()
        try:
            words = sys.argv[1:] if argv is None else argv
            imports, others = _taken(words, lambda name: name == "import")
            for _, (module,) in imports:
                _import(module)
            main(others)
        except InputError as error:
            message, status = f"Error: {error}", 2
        except Stopped as stop:
            message, status = str(stop), STOPPED
        except KeyboardInterrupt:
            message, status = "Interrupted. Whatever was saved is intact.", 130
        except OSError as error:
            message, status = f"Error: {error}.", 1
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                message += " Free some space and run the same command again."
        else:
            return 0
        print(message, file=sys.stderr)
        return status

    return guarded
