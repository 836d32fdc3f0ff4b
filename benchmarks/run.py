"""Every benchmark, as one command. Writes JSON, and the tables of docs/performance.md."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import tyro
from features import features, main_job
from fql_peer import PRESETS
from measuring import USEFUL_FLOP, Record, Result, run_script

Group = Literal[
    "paper",
    "peers",
    "lanes",
    "learners",
    "tasks",
    "mixing",
    "physics",
    "episodes",
    "checkpoints",
    "features",
    "overheads",
    "main",
]


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Time everything on this machine's device. Run nothing else meanwhile."""

    # Only these groups. Empty means all.
    only: tuple[Group, ...] = ()
    # A checkout of WSRL to time beside ours; see wsrl_peer.py.
    wsrl: Path | None = None
    # A checkout of FQL's repository, for its IQL, ReBRAC and FQL; see fql_peer.py.
    fql: Path | None = None
    # The folder for results.json and results.md.
    out: Path = Path("runs/benchmarks")


def learner(config: str, phase: str, seeds: int, *more: object) -> Result:
    return run_script("learner.py", "--config", config, "--phase", phase, "--seeds", seeds, *more)


def paper(wsrl: Path | None) -> Iterator[Result]:
    for phase, counts in (("offline", (1, 4, 16)), ("online", (1, 4))):
        peer = (
            wsrl
            and run_script("wsrl_peer.py", "--checkout", wsrl, "--phase", phase)[
                "lane_steps_per_second"
            ]
        )
        for seeds in counts:
            result = learner("paper", phase, seeds)
            rate, ceiling = result["lane_steps_per_second"], result["matrix_ceiling_flops"]
            yield {
                "phase": phase,
                "seeds": seeds,
                "lane-steps/s": rate,
                "ceiling (GFLOP/s)": ceiling and ceiling / 1e9,
                "% of ceiling": ceiling and 100 * rate * USEFUL_FLOP[phase] / ceiling,
                "WSRL steps/s": peer,
                "times WSRL": peer and rate / peer,
                "compile (s)": result["compile_seconds"],
            }


def peers(checkout: Path | None) -> Iterator[Result]:
    """Pretraining, at each preset's size."""
    for name, preset in PRESETS.items():
        flags = "--checkout", checkout, "--learner", name
        theirs = checkout and run_script("fql_peer.py", *flags)["lane_steps_per_second"]
        for seeds in (1, 4):
            rate = learner(preset, "offline", seeds)["lane_steps_per_second"]
            row = {"learner": name, "seeds": seeds, "lane-updates/s": rate}
            yield row | {"the peer's updates/s": theirs, "times the peer": theirs and rate / theirs}


def lanes() -> Iterator[Result]:
    for seeds in (1, 2, 16, 256):
        rates = {
            phase: learner("quick", phase, seeds)["lane_steps_per_second"] for phase in USEFUL_FLOP
        }
        yield {"lanes": seeds} | {
            f"{phase} (ms a lane-step)": 1000 / rate for phase, rate in rates.items()
        }


def learners() -> Iterator[Result]:
    for preset, phase in (
        ("road", "online"),
        ("calql", "online"),
        ("rlpd", "online"),
        ("wsrl-locomotion", "offline"),
        *((name, "online") for name in ("rebrac", "fql", "pex")),
    ):
        result = learner(preset, phase, 2, "--mixing", "fixed:0.5")
        yield {"preset": preset, "phase": phase, "lane-steps/s": result["lane_steps_per_second"]}


def tasks() -> Iterator[Result]:
    """Fine-tuning on the quick preset, in one task of each family."""
    for env in ("antmaze-giant-navigate-singletask-v0", "halfcheetah-random", "Pendulum-v1"):
        yield {"task": env} | {
            f"lane-steps/s, {seeds} at once": learner("quick", "online", seeds, "--env", env)[
                "lane_steps_per_second"
            ]
            for seeds in (1, 12)
        }


def physics_row(engine: str, ants: int, env: str = "antmaze-medium-play") -> Result:
    result = run_script("physics.py", "--engine", engine, "--ants", ants, "--env", env)
    return {
        "engine": engine,
        "maze": env.split("-")[1],
        "ants": result["ants"],
        "env steps/s": result["env_steps_per_second"],
        "ms an action": result["milliseconds_per_action"],
        "compile (s)": max(result["compile_seconds"], 0.0),
    }


def physics() -> Iterator[Result]:
    yield from (
        physics_row("mujoco", 256, f"antmaze-{maze}")
        for maze in ("umaze", "medium-play", "large-play")
    )
    cases = (
        ("mujoco", 16),
        ("bare-batch", 256),
        ("mjx", 16),
        ("mjx", 256),
        ("stock-mjx", 256),
        ("gymnasium", 1),
    )
    yield from (physics_row(*case) for case in cases)


def checkpoint_row(config: str, seeds: int, each: int) -> Result:
    result = run_script(
        "checkpoints.py", "--config", config, "--seeds", seeds, "--checkpoints", each
    )
    times = {f"{name} (s)": result[f"{name}_seconds"] for name in ("save", "restore", "audit")}
    return {
        "preset": config,
        "checkpoints": seeds * each,
        **times,
        "peak GB": result["peak_host_gigabytes"],
    }


def checkpoints() -> Iterator[Result]:
    yield from (
        checkpoint_row(*case) for case in (("quick", 16, 2), ("paper", 1, 1), ("paper", 16, 8))
    )


def main(arguments: Arguments) -> None:
    groups: dict[str, Callable[[], Iterator[Result]]] = {
        "paper": lambda: paper(arguments.wsrl),
        "peers": lambda: peers(arguments.fql),
        "lanes": lanes,
        "learners": learners,
        "tasks": tasks,
        "mixing": lambda: iter(run_script("mixing.py")["rows"]),
        "physics": physics,
        "episodes": lambda: iter(run_script("episode_limits.py")["rows"]),
        "checkpoints": checkpoints,
        "features": features,
        "overheads": lambda: iter(run_script("overheads.py")["rows"]),
        "main": lambda: main_job(arguments.out),
    }
    record = Record(arguments.out)
    for name in arguments.only or groups:
        for row in groups[name]():
            record.add(name, row)
    print(f"Written to {arguments.out}")


if __name__ == "__main__":
    main(tyro.cli(Arguments))
