"""What each mixing rule costs. Their programs take turns, so that drift in the machine cancels."""

import functools
import statistics

import tyro
from learner import stepper
from measuring import show, timed

import fastfocus
from fastfocus.config.options import Options
from fastfocus.lanes import devices

RULES = ("fixed:0.3", "road", "none", "uniform", "decreasing", "balanced")


def main(
    config: str = "road",
    rules: tuple[str, ...] = RULES,
    steps: int = 100,
    turns: int = 20,
    json: bool = False,
) -> None:
    """Time a separate two-seed run of each rule, against the first."""
    devices.prepare(Options())
    runs = {}
    for rule in rules:
        advance, _ = stepper(
            fastfocus.load_config(config, seeds=2, mixing=rule, online={"warmup": 0}), "online"
        )
        timed(functools.partial(advance, 1))
        runs[rule] = functools.partial(advance, steps)
    times = [{rule: timed(run) for rule, run in runs.items()} for _ in range(turns)]
    means = {rule: statistics.fmean(turn[rule] for turn in times) for rule in rules}
    rows = [
        {
            "rule": rule,
            "ms a lane-step": 1000 * mean / steps / 2,
            f"% over {rules[0]}": 100 * (mean / means[rules[0]] - 1),
        }
        for rule, mean in means.items()
    ]
    show({"rows": rows}, json)


if __name__ == "__main__":
    tyro.cli(main)
