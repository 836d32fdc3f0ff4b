"""How fine-tuning lanes differ: pools, mixing rules and swept settings, as users write them."""

import dataclasses
import itertools
import math
import re
from collections.abc import Sequence

from fastfocus.config.loading import (
    converted,
    fields,
    override,
    owners,
    settings_where,
    whole_number,
)
from fastfocus.config.needs import BUILT_IN_POOLS, BUILT_IN_RULES
from fastfocus.config.settings import Config
from fastfocus.errors import InputError, unknown

MAX_SWEEP = 10_000
# `register_pool` and `register_mixing` add to these.
POOL_NAMES = list(BUILT_IN_POOLS)
MIXING_NAMES = list(BUILT_IN_RULES)
ROAD_TABLE = (
    "none",
    *(f"fixed:{tenths / 10}" for tenths in range(1, 6)),
    *("uniform", "decreasing", "balanced", "road"),
)


def add_name(names: list[str], name: str, built_in: int) -> None:
    if not re.fullmatch(r"[A-Za-z][\w-]*", name) or name in (*names[:built_in], "table"):
        raise InputError(
            f"'{name}' cannot be the name of a rule: it is built in, or is not a plain word."
        )
    if name not in names:
        names.append(name)


@dataclasses.dataclass(frozen=True)
class Pool:
    rule: str
    size: int | None = None
    # The pool applies before this step; then all heads do.
    until: int | None = None
    # Steps between audits.
    every: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Pool":
        head, *options = re.split(r"\+(?=[a-z])", text)
        rule, colon, size = head.partition(":")
        if rule not in POOL_NAMES:
            raise unknown("pool", rule, POOL_NAMES)
        given = {"size": size} if colon else {}
        for key, _, value in (option.partition("=") for option in options):
            if key not in ("until", "every"):
                raise unknown("pool option", key, ("until", "every"))
            given[key] = value
        try:
            numbers = {key: whole_number(value) for key, value in given.items()}
        except ValueError as error:
            raise InputError(f"Pool '{text}': {error}.") from None
        if not all(1 <= number < 2**31 for number in numbers.values()):
            raise InputError(f"Pool '{text}': its numbers must be from 1 to {2**31 - 1:,}.")
        if colon and rule in ("all", "outliers"):
            raise InputError(f"Pool '{text}': {rule} takes no size.")
        return cls(rule, **numbers)

    def __str__(self) -> str:
        parts = ((":", self.size), ("+until=", self.until), ("+every=", self.every))
        return self.rule + "".join(f"{mark}{value}" for mark, value in parts if value)


@dataclasses.dataclass(frozen=True)
class Mixing:
    rule: str
    argument: float | None = None

    @classmethod
    def parse(cls, text: str) -> "Mixing":
        rule, colon, given = text.partition(":")
        if rule not in MIXING_NAMES:
            raise unknown("mixing rule", rule, MIXING_NAMES)
        if colon and rule in BUILT_IN_RULES and rule != "fixed":
            raise InputError(f"Mixing rule '{text}': {rule} takes no number.")
        if not colon and rule != "fixed":
            return cls(rule)
        try:
            argument = float(given)
        except ValueError:
            argument = math.nan
        if not math.isfinite(argument) or (rule == "fixed" and not 0 <= argument <= 1):
            wanted = "an offline share from 0 to 1" if rule == "fixed" else "a number"
            raise InputError(f"Mixing rule '{text}' needs {wanted}, as in {rule}:0.3.")
        return cls(rule, argument)

    def __str__(self) -> str:
        return self.rule if self.argument is None else f"{self.rule}:{self.argument:g}"


def swept_values(config: Config, sweep: Sequence[str]) -> dict[str, list[float]]:
    """The distinct values of each setting in `config.sweep` or `config.offline.sweep`."""
    axes: dict[str, dict[float, None]] = {}
    traced = settings_where(config, lambda each: each.traced)
    for entry in sweep:
        name, _, values = entry.partition("=")
        name = name.replace("-", "_")
        if name not in fields(config):
            if not owners(name):
                raise unknown("setting", name, fields(config))
            raise InputError(
                f"Sweeping {name} would change nothing: the learner '{config.agent.kind}' has no "
                "such setting."
            )
        for text in values.split(","):
            axes.setdefault(name, {})[converted(name, text, fields(config)[name])] = None
            if name not in traced:
                raise InputError(
                    f"{name} cannot be swept, since each value would need a compiled program of "
                    f"its own. These can: {', '.join(traced)}."
                )
            if math.prod(map(len, axes.values())) > MAX_SWEEP:
                raise InputError(
                    f"The sweep has more than the limit of {MAX_SWEEP:,} combinations."
                )
    return {name: list(axes[name]) for name in sorted(axes)}


def sweep_points(config: Config, sweep: Sequence[str]) -> list[str]:
    """Every combination of swept values, each as "name=value name=value". [""] without a sweep."""
    swept = swept_values(config, sweep).items()
    axes = ([f"{name}={x}" for x in values] for name, values in swept)
    return [" ".join(point) for point in itertools.product(*axes)]


def at_point(config: Config, point: str) -> Config:
    return override(config, dict(setting.split("=") for setting in point.split()))


def canonical(config: Config) -> Config:
    """Spells each pool and rule one way, and names each once."""
    rules = [rule for text in config.mixing for rule in (ROAD_TABLE if text == "table" else [text])]
    return dataclasses.replace(
        config,
        by_cv=tuple(sorted(set(config.by_cv))),
        pools=tuple(dict.fromkeys(str(Pool.parse(text)) for text in config.pools)),
        mixing=tuple(dict.fromkeys(str(Mixing.parse(text)) for text in rules)),
    )
