"""OGBench's single-task ant mazes, and its files."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastfocus.config.settings import Data, TaskSettings
from fastfocus.errors import InputError
from fastfocus.files import ENVS
from fastfocus.tasks.antmaze.maze import GOAL_RADIUS, Maze
from fastfocus.tasks.antmaze.task import ANYWHERE, MazeTask
from fastfocus.tasks.interface import Act, Collector

if TYPE_CHECKING:
    from fastfocus.datasets.columns import Columns
    from fastfocus.tasks.antmaze.env import AntMaze

# The start and the goal of tasks 1 to 5, each as (row, column).
_ENDS = {
    "medium": [(1, 1, 6, 6), (6, 1, 1, 6), (5, 3, 4, 2), (6, 5, 6, 1), (2, 6, 1, 1)],
    "large": [(1, 1, 7, 10), (5, 4, 7, 1), (7, 4, 1, 10), (3, 8, 5, 4), (1, 1, 5, 4)],
    "giant": [(1, 1, 10, 14), (1, 14, 10, 1), (8, 14, 1, 1), (8, 3, 5, 12), (5, 9, 3, 8)],
}
_STYLES = ("navigate", "stitch", "explore")
_DATASET = f"antmaze-({'|'.join(_ENDS)})-({'|'.join(_STYLES)})"
_ORIGIN = (1, 1)
OGBENCH_TASKS = [
    f"antmaze-{size}-{style}-singletask-task{number}-v0"
    for size in _ENDS
    for style in _STYLES
    for number in range(1, 6)
]


def usual_folder() -> Path:
    return Path("~/.ogbench/data").expanduser()


def dataset_name(name: str) -> str | None:
    """The name of OGBench's dataset, less its -v0, in that of a task or a file. Else None."""
    match = re.fullmatch(rf"({_DATASET})(-singletask(-task[1-5])?)?-v0(-val)?(\.npz)?", name)
    return match[1] if match else None


def usual_path(name: str) -> Path | None:
    """Where OGBench keeps the file of a task, a dataset or a file's name, if it is one of those."""
    if (stem := dataset_name(name)) is None:
        return None
    return usual_folder() / (name if name.endswith(".npz") else f"{stem}-v0.npz")


@dataclasses.dataclass(frozen=True)
class OgbenchTask(MazeTask):
    # How its data is collected: navigate, stitch or explore.
    style: str = "navigate"

    settings_used = ("physics",)
    publisher = "OGBench"
    relabels = True

    @classmethod
    def named(cls, name: str) -> "OgbenchTask | None":
        """A name with no task number means task 1."""
        if not (match := re.fullmatch(rf"{_DATASET}-singletask(?:-task([1-5]))?-v0", name)):
            return None
        size, style, number = match[1], match[2], int(match[3] or 1)
        marks = np.where(Maze.read(ENVS / "mazes" / f"{size}.txt").walls, "#", ".")
        ends = _ENDS[size][number - 1]
        marks[ends[:2]], marks[ends[2:]] = "S", "G"
        maze = Maze(tuple(map("".join, marks)), _ORIGIN)
        name = f"antmaze-{size}-{style}-singletask-task{number}-v0"
        return cls(name, maze, 1000, ANYWHERE, ANYWHERE, fixed_goal=True, style=style)

    @classmethod
    def from_description(cls, fields: dict[str, Any]) -> "OgbenchTask":
        fields = fields | {"maze": Maze(tuple(fields["maze"]), _ORIGIN)}
        return cls(**fields)

    def build_env(self, rules: TaskSettings, physics: str = "auto", threads: int = 0) -> "AntMaze":
        from fastfocus.physics.engines import make_engine
        from fastfocus.tasks.antmaze.ant import OGBENCH_ANT
        from fastfocus.tasks.antmaze.env import OgbenchMaze

        engine = make_engine(OGBENCH_ANT, physics, threads)
        return OgbenchMaze(self.maze, engine, rules.episode_steps or self.episode_steps, "fixed")

    def departure(self) -> None:
        return None

    @property
    def maze_reward(self) -> float:
        return -1.0

    def collector_from(self, walker: Path) -> Collector:
        from fastfocus.tasks.antmaze.walker import collector

        return collector(walker, sample=False)

    @property
    def data_noise(self) -> float:
        return 1.0 if self.style == "explore" else 0.2

    def collect(self, env: Any, act: Act, data: Data) -> Iterator["Columns"]:
        from fastfocus.tasks.antmaze.ogbench_collecting import ogbench_blocks

        return ogbench_blocks(env, self, act, data)

    def recipe_facts(self) -> dict[str, Any]:
        return {}

    def relabelled(self, source: object, columns: "Columns") -> "Columns":
        """A row succeeds if its own place is at this task's goal, so a file serves all five."""
        if (odd := ~np.isin(columns.get("rewards", ()), (-1, 0))).any():
            raise InputError(
                f"{source} has rewards other than OGBench's -1 and 0, first at row "
                f"{odd.argmax():,}. Leave them out: they are worked out from the ant's place."
            )
        away = columns["observations"][:, :2] - self.maze.centre(self.maze.goal)
        hits = np.linalg.norm(away, axis=1) <= GOAL_RADIUS
        paired, ends = "next_observations" in columns, columns.get("timeouts")
        if ends is None:
            # In OGBench `terminals` marks an episode's last row, or in its compact form two rows.
            ends = columns.get("terminals", columns.get("dones", np.zeros_like(hits)))
            ends = ends & ~np.append(ends[1:], False)
            ends = ends & ~hits if paired else ends
        kept = {key: x for key, x in columns.items() if key not in ("masks", "dones")}
        terminals = hits if paired else hits & ~ends
        return kept | {"rewards": hits - np.float32(1), "terminals": terminals, "timeouts": ends}
