"""What the commands share: parsing, and ending with one clear message."""

import dataclasses
import errno
import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from fastfocus.config.loading import convert, setting_types
from fastfocus.config.options import Options
from fastfocus.config.settings import Config
from fastfocus.errors import InputError, Stopped, unknown

Arguments = TypeVar("Arguments")
# EX_TEMPFAIL: nothing is wrong, and the same command will go on.
STOPPED = 75
Settings = Annotated[tyro.conf.FlagConversionOff[Config], tyro.conf.arg(name="")]
RunOptions = Annotated[Options, tyro.conf.arg(name="")]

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
    names = ["help"]
    for field in dataclasses.fields(kind):
        nested = {
            "settings": setting_types(),
            "options": [each.name for each in dataclasses.fields(Options)],
        }
        if field.name not in nested and dataclasses.is_dataclass(field.type):
            nested[field.name] = [f"{field.name}.{x.name}" for x in dataclasses.fields(field.type)]
        names += nested.get(field.name, [field.name])
    return names


def parse(
    kind: type[Arguments],
    argv: Sequence[str],
    command: str | None,
    default: Arguments | None = None,
) -> Arguments:
    for flag in _flags(argv):
        if flag not in _names(kind):
            raise unknown(
                "option",
                f"--{flag.replace('_', '-')}",
                (f"--{name.replace('_', '-')}" for name in _names(kind)),
            )
    return tyro.cli(
        kind,
        args=argv,
        prog=command and f"python -m fastfocus.{command}",
        default=tyro.MISSING_NONPROP if default is None else default,
        registry=_registry,
        config=(tyro.conf.FlagCreatePairsOff,),
    )


def given_settings(settings: Config, argv: Sequence[str]) -> dict[str, Any]:
    """Those that the command line names, as opposed to the defaults that parsing filled in."""
    return {
        name: operator.attrgetter(name)(settings)
        for name in _flags(argv)
        if name in setting_types()
    }


def command(main: Callable[[list[str]], object]) -> Callable[..., int]:
    """Makes `main` return an exit status, with a user's mistake as one message and no traceback."""

    @functools.wraps(main)
    def guarded(argv: Sequence[str] | None = None) -> int:
        try:
            main(list(sys.argv[1:] if argv is None else argv))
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
