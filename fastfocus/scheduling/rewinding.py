"""Which rows of a run's tables a wave will make again, and must drop before it goes on.

Rows up to a step reach the disk before that step's checkpoint does. So a resume drops the rows
after its checkpoint and makes them again, and none is lost or doubled.
"""

import collections
from collections.abc import Collection, Mapping

from fastfocus.runs.folder import Run
from fastfocus.runs.lane import Lane

TABLES = ("evaluations", "paths", "training", "mixing", "pools")


class Logged:
    """How far each lane's rows go. The tables are read once, for all the waves of a phase."""

    def __init__(self, run: Run | None) -> None:
        """Without a `run`, as in a process that does not write it, nothing has been logged."""
        self._run = run
        self._reach: dict[str, dict[Lane, int]] = collections.defaultdict(dict)
        self._episodes: dict[tuple[Lane, int], int] = {}
        if run is None:
            return
        for name in TABLES:
            for row in sorted(run.table(name).read(), key=lambda row: row["step"]):
                self._reach[name][Lane.of(row)] = row["step"]
        for row in run.table("evaluations").read(certain=True):
            self._episodes[Lane.of(row), row["step"]] = row["episodes"]

    def has_evaluation(self, lanes: Collection[Lane], step: int, episodes: int) -> bool:
        return all(self._episodes.get((lane, step)) == episodes for lane in lanes)

    def drop(self, lanes: Collection[Lane], first: Mapping[str, int]) -> None:
        """Of these lanes, each table's rows from its `first` step on."""
        assert self._run
        own = set(lanes)
        for name, step in first.items():
            table = self._run.table(name)
            if any(self._reach[name].get(lane, -1) >= step for lane in own):
                table.drop(lambda row, step=step: row["step"] >= step and Lane.of(row) in own)  # type: ignore[misc]
            table.append([])
