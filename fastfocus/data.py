"""python -m fastfocus.data generate | inspect | train-walker"""

import dataclasses
import sys
from pathlib import Path
from typing import Literal

import tyro

import fastfocus
from fastfocus.command_line import command, parse
from fastfocus.config.settings import Data, Physics
from fastfocus.errors import unknown


@dataclasses.dataclass(frozen=True)
class Generate:
    """Write a dataset in D4RL's layout. In a maze it follows D4RL's or OGBench's recipe."""

    # The task. None means the saved policy's, or else antmaze-umaze.
    env: str | None = None
    # Rows to write.
    rows: int = Data.rows
    # The data's seed.
    seed: int = Data.seed
    # Standard deviation of the noise added to actions. None means 1 for OGBench's explore data, 0.2
    # in other mazes and with a collector of your own, and 0 elsewhere.
    noise: float | None = None
    # In D4RL's recipe, end an episode this many steps after the ant arrives. None means never.
    linger: int | None = Data.linger
    # What acts: `walker` (the task's own collector, which in a maze is our walking policy),
    # `random`, a .npz file from train-walker, or a run folder or checkpoint.
    policy: str = "walker"
    # A fine-tuned run, whose first lane's replay buffer is written in place of new episodes.
    replay: Path | None = None
    # The physics engine, in a maze or in locomotion.
    physics: Physics = Data.physics
    # Where the goal is drawn: as in D4RL, or as in WSRL's fork of it.
    goal: Literal["d4rl", "wsrl"] = "d4rl"
    # The file to write. None means the cache, where training finds it.
    out: Path | None = None
    # Print nothing but errors.
    quiet: bool = False


@dataclasses.dataclass(frozen=True)
class Inspect:
    """Describe a dataset, and check it as training would."""

    # A file (.hdf5 or .npz), minari:ID, or `d4rl` or `ogbench` for the task's file in that
    # library's own folder.
    path: tyro.conf.Positional[str]
    # The task. None means the one that the dataset names.
    env: str | None = None
    # In a maze: the image file for a map of where the data goes.
    plot: Path | None = Path("coverage.png")


@dataclasses.dataclass(frozen=True)
class TrainWalker:
    """Train the policy that walks the ant to generate data. The defaults made the shipped one."""

    # The file to write.
    out: Path = Path("walker.npz")
    # Environment steps.
    steps: int = 400_000
    # The seed.
    seed: int = 0
    # auto is MuJoCo's C engine on a CPU and MJX on an accelerator.
    physics: Physics = "auto"
    # Print nothing but errors.
    quiet: bool = False


_ACTIONS: dict[str, tuple[type, str]] = {
    "generate": (Generate, "generate_dataset"),
    "inspect": (Inspect, "inspect_dataset"),
    "train-walker": (TrainWalker, "train_walker"),
}


@command
def main(argv: list[str]) -> None:
    if not argv or argv[0] in ("-h", "--help"):
        print(f"usage: {__doc__} [--help]\n")
        for name, (kind, _) in _ACTIONS.items():
            print(f"  {name:<14}{kind.__doc__}")
        return
    if argv[0] not in _ACTIONS:
        raise unknown("action", argv[0], _ACTIONS)
    kind, function = _ACTIONS[argv[0]]
    arguments: object = parse(kind, argv[1:], f"data {argv[0]}")
    getattr(fastfocus, function)(**vars(arguments))


if __name__ == "__main__":
    sys.exit(main())
