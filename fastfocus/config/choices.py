"""Who chose each setting, the preset or the user. A user's choice either acts or is refused."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from fastfocus.config import needs
from fastfocus.config.learners import settings_class
from fastfocus.config.loading import Field, converted, fields, fields_with, override, owners
from fastfocus.config.settings import Config
from fastfocus.config.variants import canonical, swept_values
from fastfocus.errors import InputError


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

    @property
    def kind(self) -> str:
        return str(self.stated.get("agent.kind", "calql"))

    def _fields(self) -> dict[str, Field]:
        return fields_with(settings_class(self.kind))

    def config(self) -> Config:
        """A learner takes those of the inherited `agent` settings that it has."""
        known = self._fields()
        inherited = {name: x for name, x in self.inherited.items() if name in known}
        return override(Config(), inherited | self.own)

    def inheriting(self, changes: Mapping[str, Any]) -> "Choices":
        """With these values in place of the preset's. The user's stand."""
        return dataclasses.replace(self, inherited={**self.inherited, **changes})

    def for_its_learner(self) -> "Choices":
        """A loss term that a preset adds to its own learner is not added to another."""
        preset = Choices(self.inherited)
        if self.kind == preset.kind:
            return self
        own = {name for name, field in preset._fields().items() if field.declared.learners_own}
        kept = {name: x for name, x in self.inherited.items() if name not in own}
        return dataclasses.replace(self, inherited=kept)

    def _changes(self, uses: list[needs.Use]) -> Iterator[tuple[str, Field, list[needs.Use]]]:
        """Each setting that the user changed, with those of the `uses` in which it could act.

        A file serves many commands, so its settings may act with the file alone: `uses[0]`.
        """
        layers = [
            (self.filed, self.inherited, uses),
            (self.given, {**self.inherited, **self.filed}, uses[1:]),
        ]
        for layer, below, possible in layers:
            for name, value in layer.items():
                having = [use for use in possible if name in fields(use.config)]
                field = fields(having[-1].config)[name] if having else _any_owners(name)
                if _differs(name, field, value, below.get(name, field.default)):
                    yield name, field, having

    def _uses(self, pretrains: bool, task_settings: Collection[str]) -> list[needs.Use]:
        stages = Choices(self.inherited, self.filed), self
        return [needs.Use(x.config(), pretrains, task_settings) for x in stages]

    def refuse_other_learners_settings(self) -> list[str]:
        """The part of `idle` that needs no task."""
        found = []
        for name, field, having in self._changes(self._uses(True, ())):
            if not having:
                *others, last = owners(name)
                words = f"when agent.kind is {', '.join(others)}{' or ' * bool(others)}{last}"
                need = field.declared.needs
                found.append(_idle(name, field, f"{words}, and {need.words}" if need else words))
        return found

    def idle(self, pretrains: bool, task_settings: Collection[str]) -> list[str]:
        """Refuses what the user chose to no effect. Returns warnings for what only sizes work."""
        uses = self._uses(pretrains, task_settings)
        uses = [dataclasses.replace(use, config=canonical(use.config)) for use in uses]
        found = self.refuse_other_learners_settings()
        for name, field, having in self._changes(uses):
            if having and (need := field.declared.needs) and not any(map(need.met, having)):
                found.append(_idle(name, field, need.words))
        _check_sweep(dataclasses.replace(uses[1], pretrains=False))
        if pretrains:
            _check_offline_sweep(uses[1])
        return list(dict.fromkeys(found))


def _any_owners(name: str) -> Field:
    return next(iter(owners(name).values()))


def _differs(name: str, field: Field, value: Any, before: Any) -> bool:
    try:
        return converted(name, value, field) != converted(name, before, field)
    except InputError:  # Two learners give this name to settings of different types.
        return True


def _idle(name: str, field: Field, condition: str) -> str:
    """A warning if the setting only sizes some work. Otherwise it raises."""
    sentence = f"{name} would change nothing: it acts only {condition}."
    if not field.declared.sizes_work:
        raise InputError(f"{sentence} Leave it out.")
    return sentence


def _check_sweep(use: needs.Use) -> None:
    config, online = use.config, use.config.online
    for name in swept_values(config, config.sweep):
        if online.steps < online.first_update:
            raise InputError(
                "The sweep would change nothing: it varies the fine-tuning, whose first update is "
                f"at step {online.first_update:,}, and online.steps is {online.steps:,}."
            )
        need = needs.CHOICES if name == "road.period" else fields(config)[name].declared.needs
        # A user's mixing rule can read any swept setting.
        if need and not need.met(use) and not use.mixes():
            raise InputError(
                f"Sweeping {name} would change nothing: a sweep varies the fine-tuning, and it "
                f"acts only {need.words}."
            )


def _check_offline_sweep(use: needs.Use) -> None:
    for name in swept_values(use.config, use.config.offline.sweep):
        if not name.startswith("agent."):
            raise InputError(f"{name} acts only while fine-tuning. Vary it with --sweep.")
        if (need := fields(use.config)[name].declared.needs) and not need.met(use):
            raise InputError(f"Sweeping {name} would change nothing: it acts only {need.words}.")
