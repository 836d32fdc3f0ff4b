"""python -m fastfocus.train"""

import dataclasses
import sys
from pathlib import Path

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
from fastfocus.config.presets import DEFAULT_PRESET


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Pretrain, audit and fine-tune many seeds side by side. Run the same command to resume.

    The defaults shown are those of the quick preset; --config replaces them.
    """

    # A TOML file, or a preset: quick, small, paper, calql, road, rlpd, rebrac, fql, pex, ogbench,
    # road-kitchen, road-locomotion, rlpd-locomotion or wsrl-locomotion. None means quick.
    config: str | None
    # Resume this run folder, with the settings stored there. A larger step count extends it.
    resume: Path | None
    settings: Settings
    options: RunOptions


@command
def main(argv: list[str]) -> None:
    learner, argv = learner_flags(argv)
    shown = shown_settings(DEFAULT_PRESET, learner, argv)
    arguments = parse(Arguments, argv, "train", Arguments(None, None, shown, Options()))
    fastfocus.train_run(
        arguments.config,
        resume=arguments.resume,
        **vars(arguments.options),
        **given_settings(arguments.settings, argv),
        **learner,
    )


if __name__ == "__main__":
    sys.exit(main())
