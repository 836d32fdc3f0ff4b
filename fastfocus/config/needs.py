"""What a job must be doing for a setting to have any effect."""

import dataclasses
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from fastfocus.config.settings import Config

BUILT_IN_POOLS = ("all", "low", "high", "random", "outliers", "state", "low_footprint")
BUILT_IN_RULES = ("none", "road", "fixed", "uniform", "decreasing", "balanced", "proportional")


@dataclasses.dataclass(frozen=True)
class Use:
    """The job, or the part of it, that a setting is given to."""

    config: "Config"
    # False for a fork and for a sweep, whose settings reach only the fine-tuning.
    pretrains: bool
    # See `Task.settings_used`.
    task_settings: Collection[str]

    def mixes(self, *rules: str) -> bool:
        """Whether it has one of these mixing rules, or a user's, which may read any setting."""
        own = {text.partition(":")[0] for text in self.config.mixing}
        return bool(own & set(rules) or own - set(BUILT_IN_RULES))

    def pools(self, rule: str) -> bool:
        """Whether it has this pool, or a user's."""
        own = {text.partition("+")[0].partition(":")[0] for text in self.config.pools}
        return bool(rule in own or own - set(BUILT_IN_POOLS))


class Need(NamedTuple):
    # It completes "It acts only ...".
    words: str
    met: Callable[[Use], bool]

    @classmethod
    def of_learner(cls, words: str, met: Callable[[Any], bool]) -> "Need":
        """One that depends only on the learner's settings."""
        return cls(words, lambda use: met(use.config.agent))


def sac(name: str) -> Need:
    """For a setting of the section `online` that only some learners read."""
    return Need(
        "when agent.kind is calql, cql or sac",
        lambda use: name in use.config.agent.online_settings(),
    )


def traced(name: str) -> Need:
    def met(use: Use) -> bool:
        field = type(use.config.agent).__dataclass_fields__.get(name)
        return bool(field and field.metadata and field.metadata["declaration"].traced)

    return Need(f"with a learner that has the traced setting agent.{name}", met)


ENSEMBLE = Need("with a learner that has a critic ensemble", lambda use: use.config.heads > 0)
WARMUP = Need("when online.warmup is above 0", lambda use: use.config.online.warmup > 0)
SLICES = Need(
    f"{sac('').words}, and online.utd is above 1",
    lambda use: sac("actor_rows").met(use) and use.config.online.utd > 1,
)
BANDIT = Need("under the mixing rule road", lambda use: use.mixes("road"))
ARMS = Need(
    "under the mixing rules road, uniform and decreasing",
    lambda use: use.mixes("road", "uniform", "decreasing"),
)
CHOICES = Need("under the mixing rules road and uniform", lambda use: use.mixes("road", "uniform"))
OUTLIERS = Need("on the pool outliers", lambda use: use.pools("outliers"))
GENERATED = Need("on generated data, not on a --dataset", lambda use: use.config.dataset is None)
ANT_MAZE = Need(
    "in the ant mazes that are not OGBench's", lambda use: "task.goal" in use.task_settings
)
GENERATED_MAZE = Need(
    "on data that is generated in an ant maze, by D4RL's recipe",
    lambda use: GENERATED.met(use) and "data.linger" in use.task_settings,
)
GENERATED_ENGINE = Need(
    "on data that is generated in an ant maze or in locomotion",
    lambda use: GENERATED.met(use) and "physics" in use.task_settings,
)
ENGINE = Need(
    "in the ant mazes and D4RL's locomotion: other tasks have their own simulators",
    lambda use: "physics" in use.task_settings or use.config.physics != "mjx",
)
