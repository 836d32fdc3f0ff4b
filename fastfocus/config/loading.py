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
from typing import Any, Literal

from fastfocus.config.declaring import Declaration
from fastfocus.config.settings import Config
from fastfocus.errors import InputError, unknown


def _fields(section: Any = Config, prefix: str = "") -> Iterator[tuple[str, Any, Declaration]]:
    kinds = typing.get_type_hints(section)
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(kinds[field.name]):
            yield from _fields(kinds[field.name], f"{field.name}.")
        else:
            yield prefix + field.name, kinds[field.name], field.metadata["declaration"]


@functools.cache
def setting_types() -> dict[str, Any]:
    """The type of every setting, by its dotted name."""
    return {name: kind for name, kind, _ in _fields()}


@functools.cache
def declarations() -> dict[str, Declaration]:
    """What every setting declares, by its dotted name."""
    return {name: declaration for name, _, declaration in _fields()}


def settings_where(wanted: Callable[[Declaration], bool]) -> list[str]:
    return [name for name, declaration in declarations().items() if wanted(declaration)]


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
    if origin is types.UnionType:
        return None if str(value).lower() == "none" else convert(value, options[0])
    if origin is tuple:
        items = value if isinstance(value, list | tuple | range) else [value]
        return tuple(convert(item, options[0]) for item in items)
    if origin is Literal:
        if value not in options:
            raise ValueError(f"{value!r} is not one of {', '.join(options)}")
        return value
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


def converted(name: str, given: Any) -> Any:
    """A value for the setting with this dotted name, or an InputError."""
    if name not in setting_types():
        raise unknown("setting", name, setting_types())
    try:
        return convert(given, setting_types()[name])
    except ValueError as error:
        raise InputError(f"Setting {name}: {error}.") from None


def override(config: Config, changes: Mapping[str, Any]) -> Config:
    """Takes {"online": {"steps": 5}} and {"online.steps": 5} alike."""
    for name, given in flatten(changes).items():
        value = converted(name, given)
        section, _, key = name.partition(".")
        if key:
            value = dataclasses.replace(getattr(config, section), **{key: value})
        config = dataclasses.replace(config, **{section: value})
    return config
