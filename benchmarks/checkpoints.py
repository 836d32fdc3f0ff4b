"""Saving, restoring and auditing many checkpoints."""

import dataclasses
import functools
import resource
import shutil
import tempfile
import time
from pathlib import Path

import jax
import tyro
from learner import prepared
from measuring import Result, show, timed, wait_for_turn

import fastfocus
from fastfocus.config.options import Options
from fastfocus.lanes import devices
from fastfocus.runs import snapshots
from fastfocus.runs.checkpoints import Saver
from fastfocus.runs.lane import Lane
from fastfocus.scheduling.audit import Auditor
from fastfocus.scheduling.offline import OfflinePhase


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
    job = prepared(fastfocus.load_config(arguments.config))
    seeds, saver, auditor = list(range(arguments.seeds)), Saver(), Auditor(job)
    layout, lanes = job.layout(len(seeds)), list(map(Lane, seeds))
    learner = jax.block_until_ready(OfflinePhase(job, layout, lanes).start().learner)
    paths = [folder / str(step) for step in range(arguments.checkpoints)]
    saved = [snapshots.Snapshot(Lane(seed), 0, path, seed) for path in paths for seed in seeds]

    def save() -> None:
        for path in paths:
            saver.save(path, learner, "learner.")
        saver.wait()

    save()  # Once before the timing, so that a wave can be restored and its program compiled.
    layout, _, models = next(auditor.restored(saved))
    auditor.sums(layout, models, 1)
    del models
    for path in paths:
        shutil.rmtree(path)
    wait_for_turn()
    saving, auditing = timed(save), 0.0
    for leaf in jax.tree.leaves(learner):
        leaf.delete()
    began = time.perf_counter()
    for layout, wave, models in auditor.restored(saved):
        jax.block_until_ready(models)
        auditing += timed(functools.partial(auditor.sums, layout, models, len(wave)))
    restoring = time.perf_counter() - began - auditing
    result = {"save_seconds": saving, "restore_seconds": restoring, "audit_seconds": auditing}
    return result | {
        "peak_host_gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    }


if __name__ == "__main__":
    given = tyro.cli(Arguments)
    devices.prepare(Options())
    with tempfile.TemporaryDirectory() as scratch:
        show(measure(given, Path(scratch)), given.json)
