"""A lane's identity, as tables and the manifest record it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple


class Variant(NamedTuple):
    """One way of fine-tuning, which every seed goes through."""

    checkpoint: int
    pool: str
    mixing: str
    sweep: str


@dataclasses.dataclass(frozen=True)
class Lane:
    seed: int
    # The next four are empty while pretraining.
    checkpoint: int | None = None
    pool: str = ""
    mixing: str = ""
    sweep: str = ""
    # The values of --offline.sweep that it pretrains with, or was pretrained with.
    offline_sweep: str = ""

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Lane":
        """A row of the audit's table has only the columns of a pretraining lane."""
        return cls(*(row.get(field.name, field.default) for field in dataclasses.fields(cls)))

    @property
    def pretraining(self) -> "Lane":
        """The lane that it is forked from, or itself."""
        return Lane(self.seed, offline_sweep=self.offline_sweep)

    @property
    def phase(self) -> str:
        return "offline" if self.checkpoint is None else "online"

    @property
    def variant(self) -> Variant:
        assert self.checkpoint is not None
        return Variant(self.checkpoint, self.pool, self.mixing, self.sweep)

    @property
    def columns(self) -> dict[str, Any]:
        return {"phase": self.phase, **vars(self)}

    def __str__(self) -> str:
        start = "" if self.checkpoint is None else f"from-{self.checkpoint}"
        parts = (f"seed-{self.seed}", self.offline_sweep, start, self.pool, self.mixing, self.sweep)
        return "_".join(filter(None, parts)).replace(":", "-").replace(" ", "_")
