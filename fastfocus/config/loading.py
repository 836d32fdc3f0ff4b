"""Settings by their dotted names: their types, and changing a Config by them."""

import dataclasses
import decimal
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from fastfocus.config.declaring import Declaration, declaration_of
from fastfocus.config.learners import LearnerSettings, kinds, settings_class
from fastfocus.config.settings import Config
from fastfocus.errors import InputError, unknown


class Field(NamedTuple):
    type: Any
    declared: Declaration
    default: Any


def _section(section: Any, prefix: str, learner: type) -> Iterator[tuple[str, Field]]:
    hints = typing.get_type_hints(section)
    for field in dataclasses.fields(section):
        kind = learner if hints[field.name] is LearnerSettings else hints[field.name]
        if dataclasses.is_dataclass(kind):
            yield from _section(kind, f"{field.name}.", learner)
        else:
            yield prefix + field.name, Field(kind, declaration_of(field), field.default)


@functools.lru_cache(maxsize=64)
def _fields_with(learner: type) -> dict[str, Field]:
    return dict(_section(Config, "", learner))


def fields_with(learner: type = LearnerSettings) -> dict[str, Field]:
    """Every setting by its dotted name, when `agent` is of this class."""
    return _fields_with(learner)


def fields(config: Config) -> dict[str, Field]:
    return fields_with(type(config.agent))


def owners(name: str) -> dict[str, Field]:
    """The setting with this dotted name, in each registered learner that has one."""
    each = {kind: fields_with(settings_class(kind)) for kind in kinds()}
    return {kind: own[name] for kind, own in each.items() if name in own}


def settings_where(config: Config, wanted: Callable[[Declaration], bool]) -> list[str]:
    return [name for name, field in fields(config).items() if wanted(field.declared)]


def whole_number(value: Any) -> int:
    """From 1000, 1e3, "1e3" or "1_000"."""
    try:
        number = decimal.Decimal(str(value))
        if abs(number) < 2**63 and number == int(number):
            return int(number)
    except ArithmeticError:
        pass
    raise ValueError(f"{value!r} is not a whole number")


def convert(value: Any, kind: Any) -> Any:
    """`value`, which may be text, as a `kind`. Raises ValueError with the reason."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if str(value).lower() == "none" else convert(value, options[0])
    if origin is tuple:
        items = value if isinstance(value, list | tuple | range) else [value]
        return tuple(convert(item, options[0]) for item in items)
    if origin is Literal:
        by_text = {str(option): option for option in options}
        if str(value) not in by_text:
            raise ValueError(f"{value!r} is not one of {', '.join(by_text)}")
        return by_text[str(value)]
    if kind is bool:
        if str(value).lower() not in ("true", "false"):
            raise ValueError(f"{value!r} is neither true nor false")
        return str(value).lower() == "true"
    if kind is int:
        return whole_number(value)
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise ValueError(f"{value!r} is not {'text' if kind is str else 'a number'}")
    if kind is float and not math.isfinite(float(str(value))):
        raise ValueError(f"{value!r} is not a finite number")
    return kind(str(value))


def _leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        name = prefix + key.replace("-", "_")
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{name}.")
        else:
            yield name, value


def flatten(values: Config | Mapping[str, Any]) -> dict[str, Any]:
    """Settings by dotted name."""
    return dict(_leaves(dataclasses.asdict(values) if isinstance(values, Config) else values))


def converted(name: str, given: Any, field: Field) -> Any:
    """A value for the setting with this dotted name, or an InputError."""
    try:
        return convert(given, field.type)
    except ValueError as error:
        raise InputError(f"Setting {name}: {error}.") from None


def override(config: Config, changes: Mapping[str, Any]) -> Config:
    """Takes {"online": {"steps": 5}} and {"online.steps": 5} alike.

    Another agent.kind starts from that learner's defaults. Settings that only other learners have
    are skipped here; `Choices.idle` refuses those that the user chose.
    """
    changes = flatten(changes)
    if (kind := str(changes.get("agent.kind", config.agent.kind))) != config.agent.kind:
        config = dataclasses.replace(config, agent=settings_class(kind)(kind=kind))
    known = fields(config)
    for name, given in changes.items():
        if name not in known:
            if owners(name):
                continue
            raise unknown("setting", name, known)
        value = converted(name, given, known[name])
        section, _, key = name.partition(".")
        if key:
            value = dataclasses.replace(getattr(config, section), **{key: value})
        config = dataclasses.replace(config, **{section: value})
    return config
