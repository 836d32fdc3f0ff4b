"""A maze as a grid of cells."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from fastfocus.errors import InputError
from fastfocus.files import read_text

# The width of a wall.
CELL = 4.0
GOAL_RADIUS = 0.5
# An ant covers at most about 0.4 m in a step, so a longer move is a reset.
LONGEST_STRIDE = 1.5
MAX_SIDE = 256
NEIGHBOURS = ((0, 1), (1, 0), (0, -1), (-1, 0))


@dataclasses.dataclass(frozen=True)
class Maze:
    """Rows of `#` wall, `.` floor, `S` start, `G` goal and `g` goals for collecting data.

    A cell is a (row, column) pair. x runs along a row, and y down the rows.
    """

    rows: tuple[str, ...]
    # The cell whose centre is (0, 0). None means the start.
    origin: tuple[int, int] | None = None

    @classmethod
    def read(cls, path: Path) -> "Maze":
        too_large = f"{path} is too large: a maze may have {MAX_SIDE} rows of {MAX_SIDE} cells."
        if path.is_file() and path.stat().st_size > 16 * MAX_SIDE**2:
            raise InputError(too_large)
        lines = enumerate(map(str.strip, read_text(path).splitlines()), start=1)
        numbered = [(number, line) for number, line in lines if line]
        for number, line in numbered:
            if strange := sorted(set(line) - set("#.SGg")):
                raise InputError(
                    f"{path}, line {number}: {strange[0]!r} is not a maze cell. Use # . S G or g."
                )
            if len(line) != len(numbered[0][1]):
                raise InputError(
                    f"{path}, line {number}: {len(line)} cells, "
                    f"but the first row has {len(numbered[0][1])}."
                )
        maze = cls(tuple(line for _, line in numbered))
        if max(maze.walls.shape) > MAX_SIDE:
            raise InputError(too_large)
        for mark in "SG":
            if (count := len(maze.cells(mark))) != 1:
                raise InputError(f"{path}: a maze needs exactly one {mark}; this has {count}.")
        if not (maze.walls[[0, -1]].all() and maze.walls[:, [0, -1]].all()):
            raise InputError(f"{path}: the maze must be closed by # on all four sides.")
        if not np.isfinite(maze.distances(maze.start)[tuple(maze.cells("Gg").T)]).all():
            raise InputError(f"{path}: a goal cannot be reached from S.")
        return maze

    @functools.cached_property
    def walls(self) -> np.ndarray:
        return np.array([[mark == "#" for mark in row] for row in self.rows])

    @functools.cached_property
    def start(self) -> np.ndarray:
        return self.cells("S")[0]

    @functools.cached_property
    def goal(self) -> np.ndarray:
        return self.cells("G")[0]

    @functools.cached_property
    def _origin(self) -> np.ndarray:
        return self.start if self.origin is None else np.array(self.origin)

    def cells(self, marks: str) -> np.ndarray:
        """The (n, 2) cells that carry any of `marks`."""
        return np.argwhere(np.isin([list(row) for row in self.rows], list(marks)))

    def centre(self, cell: Any) -> Any:
        """The xy of cells' centres, for NumPy and JAX arrays alike."""
        return CELL * (cell - self._origin)[..., ::-1]

    def cell_at(self, xy: Any) -> Any:
        """The cells that hold these points; a point outside counts as in the outer wall."""
        cell = (xy[..., ::-1] / CELL).round().astype("int32") + self._origin
        return cell.clip(0, np.array(self.walls.shape) - 1)

    def distances(self, cell: np.ndarray) -> np.ndarray:
        """Steps from every cell to `cell` by breadth-first search; inf where there is no way."""
        width, floor = self.walls.shape[1], (~self.walls).ravel().tolist()
        moves = [down * width + right for down, right in NEIGHBOURS]
        reached = [int(cell[0] * width + cell[1])]
        distance = [math.inf] * len(floor)
        distance[reached[0]] = 0
        for here in reached:  # It grows as it is read.
            for beside in (here + move for move in moves):
                if floor[beside] and distance[beside] == math.inf:
                    distance[beside] = distance[here] + 1
                    reached.append(beside)
        return np.reshape(distance, self.walls.shape).astype(float)
