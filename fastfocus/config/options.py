"""How a job is run. None of these change its results, so a resume may change them."""

import dataclasses
import re
from pathlib import Path

from fastfocus.errors import InputError


@dataclasses.dataclass(frozen=True)
class Options:
    # The run folder. None names one after the settings, so that the same command resumes.
    out: Path | None = None
    # Print the plan and stop: how many learners (lanes) run, in how many groups one after another
    # (waves), and the memory and disk that they need.
    dry_run: bool = False
    # Save and stop after this long: seconds, or as in 90m, 12h or 1:30:00.
    max_time: str | None = None
    # Seconds between the checkpoints that a resume starts from. None means a minute, or longer if
    # they are slow to save.
    save_every: float | None = None
    # Gigabytes that the job may use, on the host or on each accelerator. None means what it has.
    memory: float | None = None
    # Log each lane to TensorBoard, under the run folder.
    tensorboard: bool = False
    # Log to this Weights & Biases project.
    wandb: str | None = None
    # HOST:PORT of process 0. Giving it spreads the lanes over several machines.
    coordinator: str | None = None
    # With --coordinator: how many processes there are.
    processes: int = 1
    # With --coordinator: which one this is, from 0.
    process: int = 0
    # Print nothing but errors.
    quiet: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.process < self.processes:
            raise InputError(
                f"--process must be from 0 to one less than --processes ({self.processes})."
            )
        if self.processes > 1 and not self.coordinator:
            raise InputError("--processes needs --coordinator HOST:PORT.")
        if self.coordinator and not re.fullmatch(r".+:\d+", self.coordinator):
            raise InputError(f"--coordinator must be HOST:PORT, not '{self.coordinator}'.")
        if self.memory is not None and not self.memory > 0:
            raise InputError("--memory must be above 0.")
        self.seconds()

    def seconds(self) -> float:
        """The time limit."""
        text = str(self.max_time)
        if self.max_time is None:
            return float("inf")
        if match := re.fullmatch(r"(\d+\.?\d*)([smhd]?)", text):
            return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]
        if match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
            units = (86400, 3600, 60, 1)
            return sum(
                int(part or 0) * unit for part, unit in zip(match.groups(), units, strict=True)
            )
        raise InputError(
            f"--max-time '{text}' is not a time. Write seconds, or 90m, 12h or 1:30:00."
        )
