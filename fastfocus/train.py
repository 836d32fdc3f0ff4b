"""python -m fastfocus.train"""

import dataclasses
import sys
from pathlib import Path

from fastfocus.api import train_run
from fastfocus.command_line import RunOptions, Settings, command, given_settings, parse
from fastfocus.config.options import Options
from fastfocus.config.presets import load_config


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Pretrain, audit and fine-tune many seeds side by side. Run it again to resume.

    The defaults shown are those of the quick preset; --config replaces them.
    """

    # A preset (quick, small, paper, calql, road, rlpd, and the three *-locomotion) or a TOML file.
    # None means quick.
    config: str | None
    # Go on with this run folder, by the settings stored there. A larger step count extends it.
    resume: Path | None
    settings: Settings
    options: RunOptions


@command
def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "train", Arguments(None, None, load_config(), Options()))
    train_run(
        arguments.config,
        resume=arguments.resume,
        **vars(arguments.options),
        **given_settings(arguments.settings, argv),
    )


if __name__ == "__main__":
    sys.exit(main())
