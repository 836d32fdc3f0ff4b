"""What a job must be doing for a setting to have any effect."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from fastfocus.config.settings import Config

BUILT_IN_POOLS = ("all", "low", "high", "random", "outliers", "state", "low_footprint")
BUILT_IN_RULES = ("none", "road", "fixed", "uniform", "decreasing", "balanced")


@dataclasses.dataclass(frozen=True)
class Use:
    """The job, or the part of it, that a setting is given to."""

    config: "Config"
    # False for a fork and for a sweep, whose settings reach only the fine-tuning.
    pretrains: bool
    in_ant_maze: bool

    def mixes(self, *rules: str) -> bool:
        """Whether it has one of these mixing rules, or a user's, which may read any setting."""
        own = {text.partition(":")[0] for text in self.config.mixing}
        return bool(own & set(rules) or own - set(BUILT_IN_RULES))

    def pools(self, rule: str) -> bool:
        """The same for a pool."""
        own = {text.partition("+")[0].partition(":")[0] for text in self.config.pools}
        return bool(rule in own or own - set(BUILT_IN_POOLS))

    @property
    def penalised(self) -> bool:
        conservative = self.config.agent.kind in ("calql", "cql")
        return conservative and (self.pretrains or self.config.online.penalty)

    @property
    def has_rows_to_clone(self) -> bool:
        without_offline_rows = set(self.config.mixing) <= {"none", "fixed:0"}
        return self.pretrains or self.config.agent.cloning_rows == "all" or not without_offline_rows

    @property
    def clones(self) -> bool:
        swept = any(text.startswith("agent.cloning=") for text in self.config.sweep)
        return swept or self.config.agent.cloning > 0


class Need(NamedTuple):
    # It completes "It acts only ...".
    words: str
    met: Callable[[Use], bool]


IQL = Need("when agent.kind is iql", lambda use: use.config.agent.kind == "iql")
SAC = Need("when agent.kind is calql, cql or sac", lambda use: use.config.agent.kind != "iql")
PENALTY = Need(
    "on the penalty of calql and cql, which fine-tuning has only with online.penalty",
    lambda use: use.penalised,
)
MULTIPLIER = Need(
    f"{PENALTY.words}, and only when agent.penalty_weight is None",
    lambda use: use.penalised and use.config.agent.penalty_weight is None,
)
ROWS_TO_CLONE = Need(
    "where batches hold offline rows, or with agent.cloning_rows all",
    lambda use: use.has_rows_to_clone,
)
CLONING = Need("when agent.cloning is above 0", lambda use: use.clones)
LAYER_NORM = Need("with agent.layer_norm", lambda use: use.config.agent.layer_norm)
SIXTEEN_BITS = Need(
    LAYER_NORM.words, lambda use: LAYER_NORM.met(use) or use.config.agent.precision == "float32"
)
ORTHOGONAL = Need(
    "when agent.initializer is orthogonal", lambda use: use.config.agent.initializer == "orthogonal"
)
WARMUP = Need("when online.warmup is above 0", lambda use: use.config.online.warmup > 0)
SLICES = Need(
    f"{SAC.words}, and online.utd is above 1",
    lambda use: SAC.met(use) and use.config.online.utd > 1,
)
BANDIT = Need("under the mixing rule road", lambda use: use.mixes("road"))
ARMS = Need(
    "under the mixing rules road, uniform and decreasing",
    lambda use: use.mixes("road", "uniform", "decreasing"),
)
CHOICES = Need("under the mixing rules road and uniform", lambda use: use.mixes("road", "uniform"))
OUTLIERS = Need("on the pool outliers", lambda use: use.pools("outliers"))
GENERATED = Need("on generated data, not on a --dataset", lambda use: use.config.dataset is None)
ANT_MAZE = Need("in the ant mazes", lambda use: use.in_ant_maze)
GENERATED_MAZE = Need(
    "on data that is generated in an ant maze", lambda use: GENERATED.met(use) and use.in_ant_maze
)
ENGINE = Need(
    "in the ant mazes: a Gymnasium task has its own simulator",
    lambda use: use.in_ant_maze or use.config.physics != "mjx",
)
