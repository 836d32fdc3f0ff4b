"""python -m fastfocus.train"""

import dataclasses
import sys

from fastfocus.api import train_run
from fastfocus.command_line import RunOptions, Settings, command, given_settings, parse
from fastfocus.config.loading import DEFAULT_PRESET, load_config
from fastfocus.config.options import Options


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Pretrain, audit and fine-tune many seeds side by side. Run it again to resume.

    The defaults shown are those of the quick preset; --config replaces them.
    """

    # A preset (quick, small, paper, calql, road, rlpd, and the three *-locomotion) or a TOML file.
    config: str
    settings: Settings
    options: RunOptions


@command
def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "train", Arguments(DEFAULT_PRESET, load_config(), Options()))
    train_run(
        arguments.config, **vars(arguments.options), **given_settings(arguments.settings, argv)
    )


if __name__ == "__main__":
    sys.exit(main())
