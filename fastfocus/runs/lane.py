"""A lane's identity, as tables and the manifest record it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple


class Arm(NamedTuple):
    """One way of fine-tuning, which every seed goes through."""

    checkpoint: int
    pool: str
    mixing: str
    sweep: str


@dataclasses.dataclass(frozen=True)
class Lane:
    seed: int
    # The rest are empty while pretraining.
    checkpoint: int | None = None
    pool: str = ""
    mixing: str = ""
    sweep: str = ""

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Lane":
        return cls(*(row[field.name] for field in dataclasses.fields(cls)))

    @property
    def phase(self) -> str:
        return "offline" if self.checkpoint is None else "online"

    @property
    def arm(self) -> Arm:
        assert self.checkpoint is not None
        return Arm(self.checkpoint, self.pool, self.mixing, self.sweep)

    @property
    def columns(self) -> dict[str, Any]:
        return {"phase": self.phase, **vars(self)}

    def __str__(self) -> str:
        start = "" if self.checkpoint is None else f"from-{self.checkpoint}"
        parts = (f"seed-{self.seed}", start, self.pool, self.mixing, self.sweep)
        return "_".join(filter(None, parts)).replace(":", "-").replace(" ", "_")
