"""Who chose each setting, the preset or the user. A user's choice either acts or is refused."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from fastfocus.config import needs
from fastfocus.config.declaring import Declaration
from fastfocus.config.loading import declarations, flatten, override
from fastfocus.config.settings import Config
from fastfocus.config.variants import canonical, swept_values
from fastfocus.errors import InputError

_OWN_REWARD = {"task.reward_scale": 1.0, "task.reward_bias": 0.0}


@dataclasses.dataclass(frozen=True)
class Choices:
    """A job's settings in layers, by dotted name. Each layer overrides those before it."""

    # The preset's, or for a fork its parent's.
    inherited: Mapping[str, Any]
    # From the user's TOML file, or where their Config differs from its preset.
    filed: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # Flags or keywords.
    given: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def own(self) -> dict[str, Any]:
        """The user's."""
        return {**self.filed, **self.given}

    @property
    def stated(self) -> dict[str, Any]:
        """All that are not left at their defaults."""
        return {**self.inherited, **self.own}

    def config(self) -> Config:
        return override(Config(), self.stated)

    def inheriting(self, changes: Mapping[str, Any]) -> "Choices":
        """With these values in place of the preset's. The user's stand."""
        return dataclasses.replace(self, inherited={**self.inherited, **changes})

    def for_its_learner(self) -> "Choices":
        """A term that a preset adds to its own learner is not added to another."""
        if self.config().agent.kind == Choices(self.inherited).config().agent.kind:
            return self
        defaults = flatten(Config())
        return self.inheriting(
            {name: defaults[name] for name, each in declarations().items() if each.learners_own}
        )

    def for_task(self, is_maze: bool) -> "Choices":
        """The reward transform of a preset for the mazes is not applied in another task."""
        for_mazes = self.config().default_env.startswith("antmaze")
        return self.inheriting(_OWN_REWARD) if for_mazes and not is_maze else self

    def idle(self, pretrains: bool, in_ant_maze: bool) -> list[str]:
        """Refuses what the user chose to no effect. Returns warnings for what only sizes work.

        A file serves many commands, so its settings pass if they act with the file alone.
        """
        inherited = Choices(self.inherited)
        filed = Choices(self.inherited, self.filed)
        uses = [needs.Use(canonical(x.config()), pretrains, in_ant_maze) for x in (filed, self)]
        found = dict(_unmet(filed, inherited, uses)) | dict(_unmet(self, filed, uses[1:]))
        sentences = {
            name: f"{name} would change nothing: it acts only {declared.needs.words}."
            for name, declared in found.items()
            if declared.needs
        }
        for name, sentence in sentences.items():
            if not found[name].sizes_work:
                raise InputError(f"{sentence} Leave it out.")
        _check_sweep(dataclasses.replace(uses[1], pretrains=False))
        return list(sentences.values())


def _unmet(new: Choices, old: Choices, uses: list[needs.Use]) -> Iterator[tuple[str, Declaration]]:
    """The settings that `new` changes, and that act in none of the `uses`."""
    before, after = flatten(old.config()), flatten(new.config())
    for name, declared in declarations().items():
        if (
            declared.needs
            and before[name] != after[name]
            and not any(map(declared.needs.met, uses))
        ):
            yield name, declared


def _check_sweep(use: needs.Use) -> None:
    online = use.config.online
    for name in swept_values(use.config):
        if online.steps < online.first_update:
            raise InputError(
                "The sweep would change nothing: it varies the fine-tuning, whose first update is "
                f"at step {online.first_update:,}, and online.steps is {online.steps:,}."
            )
        need = needs.CHOICES if name == "road.period" else declarations()[name].needs
        # A user's mixing rule can read any swept setting.
        if need and not need.met(use) and not use.mixes():
            raise InputError(
                f"Sweeping {name} would change nothing: a sweep varies the fine-tuning, and it "
                f"acts only {need.words}."
            )
