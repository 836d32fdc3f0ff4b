"""python -m fastfocus.evaluate"""

import dataclasses
import sys
from pathlib import Path

import tyro

import fastfocus
from fastfocus.command_line import command, parse
from fastfocus.config.settings import Physics


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Score a run's fine-tuned and pretrained policies in one batch."""

    # A run folder, a pretraining checkpoint inside one, or a WSRL checkpoint.
    path: tyro.conf.Positional[Path]
    # Episodes for each policy.
    episodes: int = 100
    # auto is MuJoCo's C engine on a CPU and MJX on an accelerator.
    physics: Physics = "auto"
    # The task. None means the run's own.
    env: str | None = None
    # Pretraining steps to score, or `all`. Empty means the last.
    checkpoints: tuple[str, ...] = ()
    # Only these seeds. Empty means all.
    seeds: tuple[int, ...] = ()
    # Also write the first policy's first episode as a 3D replay.
    replay: bool = False
    # Also write a GIF of each policy's first episode, for the first seed. `report` plays them.
    video: bool = False
    # The folder for the results. None names one under RUN/evaluations.
    out: Path | None = None
    # Print nothing but errors.
    quiet: bool = False


@command
def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "evaluate")
    fastfocus.evaluate_run(**vars(arguments))


if __name__ == "__main__":
    sys.exit(main())
