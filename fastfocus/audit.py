"""python -m fastfocus.audit"""

import dataclasses
import sys
from pathlib import Path
from typing import Literal

import tyro

import fastfocus
from fastfocus.command_line import command, parse
from fastfocus.config.settings import Definition, Focus


@dataclasses.dataclass(frozen=True)
class FocusArguments:
    # The audit as FOCUS's authors' program computes it, or as the paper's equations state it. None
    # means the run's own, and the authors' for WSRL's checkpoints.
    definition: Definition | None = None


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Audit the critic heads of saved checkpoints (FOCUS), and rank them."""

    # Run folders, checkpoints inside them, WSRL's checkpoints, or folders of those.
    paths: tyro.conf.Positional[tuple[Path, ...]]
    # The dataset to score the heads on. None means the run's own. WSRL's checkpoints need one.
    dataset: str | None = None
    # The task, for WSRL's checkpoints.
    env: str | None = None
    # How many of its transitions to use. They are the same for every checkpoint.
    samples: int | Literal["all"] = Focus.samples
    # Only these pretraining steps. Empty means all.
    checkpoints: tuple[str, ...] = ()
    # Continue pretraining for 1,000 updates from each checkpoint, and see if its ranking lasts.
    persistence: bool = False
    # The folder for audit.csv. None names one under runs/.
    out: Path | None = None
    # Print nothing but errors.
    quiet: bool = False
    # The audit.
    focus: FocusArguments = FocusArguments()


@command
def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "audit")
    fastfocus.audit_checkpoints(**dataclasses.asdict(arguments))


if __name__ == "__main__":
    sys.exit(main())
