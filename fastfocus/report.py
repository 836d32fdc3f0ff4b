"""python -m fastfocus.report"""

import dataclasses
import sys
from pathlib import Path

import tyro

import fastfocus
from fastfocus.command_line import command, parse


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Turn runs into one HTML page, with figures as PDF and PNG and tables as CSV and LaTeX."""

    # Run folders. Their forks are included, and runs that differ only in their seeds
    # or variants are merged. Other runs are compared, as methods by tasks.
    runs: tyro.conf.Positional[tuple[Path, ...]]
    # The folder for the report. None means RUN/report, or for several runs one under runs/.
    out: Path | None = None
    # Evaluations to average in the learning curves. 1 is no smoothing.
    smooth: int = 1
    # Leave evaluations before this online step out of the area under the curve (AUC) and the
    # other statistics of FOCUS's Table 2. None means a tenth of the run.
    burn_in: int | None = None
    # The method that the others are compared with, by its name in the report. None means the first.
    baseline: str | None = None
    # Draw every section's figures, even when there are more than ten sections.
    full: bool = False
    # Also copy each run's tables and settings to a folder of its name under this one, without its
    # data and checkpoints. The copies are small, and give the same report.
    export: Path | None = None


@command
def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "report")
    report = fastfocus.write_report(**vars(arguments))
    print(*report.overview.notices, report.answer, f"Written to {report.page}", sep="\n")


if __name__ == "__main__":
    sys.exit(main())
