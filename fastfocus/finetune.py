"""python -m fastfocus.finetune"""

import dataclasses
import sys
from pathlib import Path

import tyro

import fastfocus
from fastfocus.command_line import (
    RunOptions,
    Settings,
    command,
    given_settings,
    learner_flags,
    parse,
    shown_settings,
)
from fastfocus.config.options import Options


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Fine-tune saved checkpoints again, under every combination of pools and mixing rules.

    A setting that you do not give keeps the run's value. The defaults shown are those of the preset
    `paper`, and apply only to WSRL's checkpoints. The result is a run of its own, called a fork,
    under RUN/forks unless --out is given.
    """

    # Run folders, checkpoints inside them, or WSRL's checkpoints.
    runs: tyro.conf.Positional[tuple[Path, ...]]
    # Resume this fork (the result of an earlier `finetune`), with the settings stored there.
    # A larger step count extends it.
    resume: Path | None
    settings: Settings
    options: RunOptions


@command
def main(argv: list[str]) -> None:
    learner, argv = learner_flags(argv)
    shown = shown_settings("paper", learner, argv)
    arguments = parse(Arguments, argv, "finetune", Arguments((), None, shown, Options()))
    fastfocus.finetune_run(
        arguments.runs,
        resume=arguments.resume,
        **vars(arguments.options),
        **given_settings(arguments.settings, argv),
        **learner,
    )


if __name__ == "__main__":
    sys.exit(main())
