"""python -m fastfocus.finetune"""

import dataclasses
import sys
from pathlib import Path

import tyro

from fastfocus.api import finetune_run
from fastfocus.command_line import RunOptions, Settings, command, given_settings, parse
from fastfocus.config.options import Options
from fastfocus.config.settings import Config


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Fine-tune saved checkpoints: seeds x checkpoints x pools x mixing rules, paired by seed.

    Settings that are not given are those of the run, or for WSRL's checkpoints the paper's, which
    are the defaults shown. The result is a run of its own, under RUN/forks unless --out is given.
    """

    # Run folders, checkpoints inside them, or WSRL's checkpoints.
    runs: tyro.conf.Positional[tuple[Path, ...]]
    # Go on with this fork, by the settings stored there. A larger step count extends it.
    resume: Path | None
    settings: Settings
    options: RunOptions


@command
def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "finetune", Arguments((), None, Config(), Options()))
    finetune_run(
        arguments.runs,
        resume=arguments.resume,
        **vars(arguments.options),
        **given_settings(arguments.settings, argv),
    )


if __name__ == "__main__":
    sys.exit(main())
