"""Refuses impossible settings, before anything compiles."""

import math

from fastfocus.config.declaring import MAX_COUNT, Declaration
from fastfocus.config.loading import fields, flatten, override, whole_number
from fastfocus.config.settings import Config
from fastfocus.config.variants import Pool, canonical, swept_values
from fastfocus.errors import InputError

MAX_LANES = 100_000
MAX_CHECKPOINTS = 10_000


def _check_range(name: str, value: object, declared: Declaration) -> None:
    if not isinstance(value, int | float) or isinstance(value, bool):
        return
    lowest = int(isinstance(value, int)) if declared.lowest is None else declared.lowest
    if declared.positive and value <= 0:
        raise InputError(f"{name} must be above 0, not {value}.")
    if value < lowest:
        raise InputError(f"{name} must be at least {lowest}, not {value}.")
    if value > declared.highest:
        raise InputError(f"{name} must be at most {declared.highest:,}, not {value:,}.")


def check_ranges(config: Config) -> None:
    for name, setting in flatten(config).items():
        _, declared, default = fields(config)[name]
        if setting == () and default:
            raise InputError(f"{name} needs at least one value.")
        values = setting if isinstance(setting, tuple) else [setting]
        if len(values) > (longest := declared.longest):
            raise InputError(f"{name} has {len(values):,} values; the limit is {longest:,}.")
        for value in values:
            _check_range(name, value, declared)


def kept_steps(config: Config) -> list[int]:
    """The pretraining steps at which a checkpoint is kept."""
    offline = config.offline
    every = offline.checkpoint_every
    steps = range(max(-(-offline.first_checkpoint // every), 1) * every, offline.steps, every)
    if len(steps) >= MAX_CHECKPOINTS:
        raise InputError(
            f"That keeps {len(steps) + 1:,} checkpoints a seed; the limit is {MAX_CHECKPOINTS:,}. "
            "Raise offline.checkpoint_every."
        )
    return [*steps, offline.steps]


def fork_steps(config: Config, available: list[int]) -> list[int]:
    """The checkpoints to fine-tune from."""
    if "all" in config.checkpoints:
        return available
    try:
        wanted = sorted({whole_number(step) for step in config.checkpoints})
    except ValueError as error:
        raise InputError(f"Setting checkpoints: {error}. Give step numbers, or `all`.") from None
    known = set(available)
    for step in wanted:
        if step not in known:
            raise InputError(f"There is no checkpoint at step {step}, only at {available}.")
    return wanted or available[-1:]


def _check_pools(config: Config) -> None:
    if not config.heads and config.pools == ("all",):
        return
    agent = config.require_ensemble()
    if agent.subset > agent.heads:
        raise InputError(f"agent.subset ({agent.subset}) exceeds agent.heads ({agent.heads}).")
    for pool in map(Pool.parse, config.pools):
        size = max(pool.size or config.pool_size, config.focus.pool_size or 0)
        if size > agent.heads:
            raise InputError(
                f"A pool of {size} heads is larger than the ensemble of {agent.heads}."
            )
        size = {"all": agent.heads, "outliers": (agent.heads + 1) // 2}.get(
            pool.rule, pool.size or config.pool_size
        )
        if not agent.replacement and size < agent.subset:
            raise InputError(
                f"Pool '{pool}' may hold only {size} heads, too few to draw agent.subset = "
                f"{agent.subset} from without replacement."
            )


def check(config: Config) -> Config:
    """The config with its pools and rules spelled canonically, or an InputError."""
    check_ranges(config)
    config = canonical(config)
    agent, online = config.agent, config.online
    if agent.discount >= 1:
        raise InputError(f"agent.discount must be below 1, not {agent.discount}.")
    if online.batch_size % online.utd:
        raise InputError(
            f"online.utd ({online.utd}) must divide online.batch_size ({online.batch_size})."
        )
    if online.penalty and "penalty" not in agent.online_settings():
        raise InputError(f"online.penalty needs agent.kind calql or cql; {agent.kind} has none.")
    if not config.label.isprintable():
        raise InputError(f"A label must be one line of printable text, not {config.label!r}.")
    if config.first_seed + config.seeds > MAX_COUNT:
        raise InputError(f"The last seed must be below {MAX_COUNT:,}.")
    _check_pools(config)
    agent.check()
    for sweep in (config.offline.sweep, config.sweep):
        for name, values in swept_values(config, sweep).items():
            for value in values:
                _check_range(name, value, fields(config)[name].declared)
                override(config, {name: value}).agent.check()
    check_lanes(config, config.seeds * _points(config, config.offline.sweep))
    kept_steps(config)
    return config


def _points(config: Config, sweep: tuple[str, ...]) -> int:
    return math.prod(map(len, swept_values(config, sweep).values()))


def check_lanes(config: Config, starts: int) -> None:
    """`starts` counts the pretrained checkpoints that are fine-tuned."""
    count = starts * len(config.pools) * len(config.mixing) * _points(config, config.sweep)
    if count > MAX_LANES:
        raise InputError(f"That is {count:,} lanes; the limit for one run is {MAX_LANES:,}.")
