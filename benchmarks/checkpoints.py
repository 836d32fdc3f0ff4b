"""Saving, restoring and auditing many checkpoints."""

import dataclasses
import resource
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import tyro
from learner import prepared
from measuring import Result, show, timed, wait_for_turn

import fastfocus
from fastfocus.config.options import Options
from fastfocus.loop import devices
from fastfocus.loop.lanes import Layout, take
from fastfocus.runs import snapshots
from fastfocus.runs.checkpoints import Saver
from fastfocus.runs.lane import Lane
from fastfocus.study.auditor import Auditor
from fastfocus.study.pretraining import OfflineProgram


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Time the audit of freshly initialised learners, through the disk."""

    config: str = "paper"
    seeds: int = 2
    # For each seed.
    checkpoints: int = 1
    # Print one line of JSON.
    json: bool = False


def measure(arguments: Arguments, folder: Path) -> Result:
    bench, data = prepared(fastfocus.load_config(arguments.config))
    seeds, saver, auditor = list(range(arguments.seeds)), Saver(), Auditor(bench, data)
    learner = jax.block_until_ready(
        OfflineProgram(bench, data, bench.layout(len(seeds))).init(seeds)
    )
    paths = [folder / str(step) for step in range(arguments.checkpoints)]
    saved = [snapshots.Snapshot(Lane(seed), 0, path, seed) for path in paths for seed in seeds]

    def save() -> None:
        for path in paths:
            saver.save(path, learner, "learner.")
        saver.wait()

    def audit(layout: Layout, wave: Sequence[snapshots.Snapshot]) -> tuple[float, float]:
        began = time.perf_counter()
        models = jax.block_until_ready(layout.put(snapshots.load(wave, bench.template.model)))
        return time.perf_counter() - began, timed(lambda: auditor.sums(layout, models, len(wave)))

    waves = list(auditor.waves(saved))
    first = waves[0][0]
    auditor.sums(first, first.put(jax.device_get(take(learner.model, np.s_[:1]))), 1)  # Compiles.
    wait_for_turn()
    saving = timed(save)
    for leaf in jax.tree.leaves(learner):
        leaf.delete()
    times = [audit(*wave) for wave in waves]
    restoring, auditing = map(sum, zip(*times, strict=True))
    result = {"save_seconds": saving, "restore_seconds": restoring, "audit_seconds": auditing}
    return result | {
        "peak_host_gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    }


if __name__ == "__main__":
    given = tyro.cli(Arguments)
    devices.prepare(Options())
    with tempfile.TemporaryDirectory() as scratch:
        show(measure(given, Path(scratch)), given.json)
