"""A lane's identity, as tables and the manifest record it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple


class Variant(NamedTuple):
    """One way of fine-tuning, which every seed goes through."""

    # The pretraining step that it starts from, or `highest CV` or `lowest CV` under --by-cv.
    checkpoint: int | str
    pool: str
    mixing: str
    sweep: str


def start_in_words(checkpoint: int | str) -> str:
    return f"from {checkpoint:,}" if isinstance(checkpoint, int) else f"from {checkpoint}"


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
    # `highest` or `lowest`, if --by-cv chose its checkpoint.
    by_cv: str = ""

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Lane":
        """A row of the audit's table has only the columns of a pretraining lane."""
        return cls(*(row.get(field.name, field.default) for field in dataclasses.fields(cls)))

    @property
    def pretraining(self) -> "Lane":
        """The lane that it is forked from, or itself."""
        return Lane(self.seed, offline_sweep=self.offline_sweep)

    @property
    def start(self) -> tuple["Lane", int]:
        """The pretraining lane and the step that a fine-tuning lane goes on from."""
        assert self.checkpoint is not None
        return self.pretraining, self.checkpoint

    @property
    def phase(self) -> str:
        return "offline" if self.checkpoint is None else "online"

    @property
    def variant(self) -> Variant:
        checkpoint = f"{self.by_cv} CV" if self.by_cv else self.start[1]
        return Variant(checkpoint, self.pool, self.mixing, self.sweep)

    @property
    def columns(self) -> dict[str, Any]:
        return {"phase": self.phase, **vars(self)}

    def __str__(self) -> str:
        start = "" if self.checkpoint is None else f"from-{self.variant.checkpoint}"
        parts = (f"seed-{self.seed}", self.offline_sweep, start, self.pool, self.mixing, self.sweep)
        return "_".join(filter(None, parts)).replace(":", "-").replace(" ", "_")
