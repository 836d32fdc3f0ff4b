"""A maze as a map for figures, and as a scene for replays."""

import dataclasses
from typing import Any

import numpy as np

from fastfocus.tasks.antmaze.maze import CELL, Maze


@dataclasses.dataclass(frozen=True)
class MazeDrawing:
    maze: Maze
    fixed_goal: bool
    # The ant's qpos.
    frame_size = 15

    @property
    def height_over_width(self) -> float:
        rows, columns = self.maze.walls.shape
        return rows / columns

    def goals(self, hidden: Any) -> Any:
        return hidden.goal

    def replay_page(self, frames: np.ndarray, goal: np.ndarray) -> str:
        from fastfocus.tasks.antmaze.brax_env import replay_page  # Seconds to import.

        return replay_page(self.maze, frames, goal)

    def draw(self, axes: Any) -> np.ndarray:
        from matplotlib.collections import PolyCollection

        maze = self.maze
        corners = maze.centre(maze.cells("#"))[:, None] + CELL / 2 * np.array(
            [(-1, -1), (-1, 1), (1, 1), (1, -1)]
        )
        axes.add_collection(PolyCollection(corners, color="#d0d4d9", linewidth=0.3, zorder=0))
        start = maze.centre(maze.start)
        axes.plot(*start, "o", color="black", markersize=4, label="start", zorder=3)
        goal = maze.centre(maze.goal) + (0 if self.fixed_goal else 0.75)  # Its mean, if it moves.
        axes.plot(
            *goal,
            "*",
            color="#F0E442",
            markeredgecolor="black",
            markeredgewidth=0.5,
            markersize=10,
            label="goal",
            zorder=3,
        )
        extent = maze.centre(np.array([(-0.5, -0.5), np.array(maze.walls.shape) - 0.5])).T
        axes.set(xlim=extent[0], ylim=extent[1][::-1], aspect="equal")
        return extent
