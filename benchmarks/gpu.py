"""The checks and measurements that need an accelerator, as one command."""

import dataclasses
from pathlib import Path
from typing import Literal, get_args

import tyro
from measuring import Record, script, side_by_side

Group = Literal["checks", "paper", "audit", "engines", "tuning", "main"]
_NO_GRAPHS = ["env", "XLA_FLAGS=--xla_gpu_enable_command_buffer="]
_CONCURRENT = ["env", "XLA_FLAGS=--xla_gpu_command_buffer_scheduling_mode=CONCURRENT"]


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Check the accelerator's answers, and time it. Results are saved as they come.

    The groups but `main` compile side by side, which suits 16 cores and 80 GB on the device.
    With less, give one group at a time.
    """

    # Only these groups. Empty means all.
    only: tuple[Group, ...] = ()
    # A checkout of WSRL to time beside ours; see wsrl_peer.py.
    wsrl: Path | None = None
    # Tiny sizes, to try the command on a CPU. Its figures mean nothing.
    rehearse: bool = False
    # The folder for the results, and for the runs that the checks make.
    out: Path = Path("runs/gpu")


def cases(arguments: Arguments) -> dict[str, dict[str, list[str]]]:
    """Each group's commands, by name."""
    small, timing = arguments.rehearse, ("--seconds", 1)

    def check(name: str) -> list[str]:
        flags = ["--check", name, "--out", arguments.out, *["--rehearse"] * small]
        return script("gpu_checks.py", *flags)

    def learner(phase: str, seeds: int, *more: object, config: str = "paper") -> list[str]:
        size = (
            ("--config", "quick", "--seeds", 1) if small else ("--config", config, "--seeds", seeds)
        )
        return script("learner.py", "--phase", phase, *size, *timing, *more)

    def physics(engine: str, ants: int) -> list[str]:
        return script("physics.py", "--engine", engine, "--ants", ants, *timing)

    mjx, c_engine = ("--physics", "mjx"), ("--physics", "mujoco")
    exact = "--agent.precision", "float32"
    audited = ("--config", "quick") if small else ("--seeds", 16, "--checkpoints", 8)
    peers = {
        f"WSRL, {phase}": script(
            "wsrl_peer.py", "--checkout", arguments.wsrl, "--phase", phase, *timing
        )
        for phase in ("offline", "online") * bool(arguments.wsrl)
    }
    return {
        "checks": {
            **{name: check(name) for name in ("tests", "fixture", "main-mjx")},
            "transfers": learner("online", 2, *mjx, "--profile", 2, config="quick"),
        },
        "paper": {
            "offline, 16 lanes": learner("offline", 16),
            "offline, 1 lane": learner("offline", 1),
            "online, 192 lanes": learner("online", 192),
            "online, 16 lanes, C engine": learner("online", 16, *c_engine),
            "online, 16 lanes, MJX": learner("online", 16, *mjx),
            **peers,
        },
        "audit": {"128 checkpoints": script("checkpoints.py", *audited)},
        "engines": {
            f"{engine}, {ants}": physics(engine, ants)
            for engine in ("mujoco", "mjx")
            for ants in ((1,) if small else (1, 16, 128, 1024, 8192))
        }
        | {
            "mjx, 16, no graphs": [*_NO_GRAPHS, *physics("mjx", 16)],
            "mjx, 16, concurrent": [*_CONCURRENT, *physics("mjx", 16)],
        },
        "tuning": {
            "offline, TF32": learner("offline", 16, *exact),
            "online, TF32": learner("online", 16, *c_engine, *exact),
            "offline, no graphs": [*_NO_GRAPHS, *learner("offline", 16)],
            "offline, concurrent": [*_CONCURRENT, *learner("offline", 16)],
        },
        "main": {"the default job": check("main")},
    }


def main(arguments: Arguments) -> None:
    wanted, commands = arguments.only or get_args(Group), cases(arguments)
    record = Record(arguments.out)
    for groups in ([each for each in wanted if each != "main"], {"main"} & set(wanted)):
        lines = {(group, name): line for group in groups for name, line in commands[group].items()}
        for (group, name), result in side_by_side(lines):
            record.add(group, {"case": name} | result)
    print(f"Written to {arguments.out}")


if __name__ == "__main__":
    main(tyro.cli(Arguments))
