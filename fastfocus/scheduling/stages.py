"""A job's stages in order: pretrain, audit, fine-tune. Each skips what its folder already holds."""

import collections
from collections.abc import Iterator, Sequence

from fastfocus.lanes.processes import barrier, on_leader
from fastfocus.randomness import Stream
from fastfocus.runs.lane import Lane
from fastfocus.runs.snapshots import Snapshot
from fastfocus.runs.tables import Row
from fastfocus.scheduling.audit import Auditor, recorded
from fastfocus.scheduling.evaluation import Evaluator, path_rows
from fastfocus.scheduling.job import Job
from fastfocus.scheduling.offline import OfflinePhase
from fastfocus.scheduling.online import Group, OnlinePhase, group_of
from fastfocus.scheduling.plan import Plan
from fastfocus.scheduling.waves import Wave, run_waves


def _waves(job: Job, plan: Plan, phase: str) -> Iterator[Wave]:
    """Waves of one group are padded to one width, so that their program compiles once."""
    waves = plan.of_phase(phase)
    widths: dict[Group | None, int] = collections.Counter()
    for lanes in waves.values():
        widths[group_of(lanes[0])] = max(widths[group_of(lanes[0])], len(lanes))
    for name, lanes in waves.items():
        yield Wave(name, lanes, job.layout(widths[group_of(lanes[0])]))


def pretrain(job: Job, plan: Plan) -> None:
    waves = _waves(job, plan, "offline")
    phases = [(wave, OfflinePhase(job, wave.layout, wave.lanes)) for wave in waves]
    run_waves(job, "Pretraining", "updates", phases)


def _lacking(job: Job, table: str, saved: Sequence[Snapshot], rows_each: int) -> list[Snapshot]:
    """Those that the table does not hold whole. Their partial rows are dropped."""

    def key(row: Row) -> tuple[Lane, int] | None:
        return (Lane.of(row), row["step"]) if row.get("phase") != "online" else None

    barrier()  # The leader has written all that it is going to.
    counts = collections.Counter(map(key, job.run.table(table).read(certain=True)))
    lacking = {
        (each.lane, each.step): each for each in saved if counts[each.lane, each.step] != rows_each
    }
    barrier()
    on_leader(lambda: job.run.table(table).drop(lambda row: key(row) in lacking))
    return list(lacking.values())


def audit(job: Job, saved: Sequence[Snapshot], as_pretrained: Job | None = None) -> None:
    """A fork that has changed the rewards gives a job that has those of its pretraining."""
    lacking, done = _lacking(job, "audit", saved, job.config.heads), 0
    if not lacking:
        return
    own = Auditor(as_pretrained or job)
    with job.display.progress("Auditing", len(lacking), "checkpoints") as show:
        show(done)
        for layout, wave, models in own.restored(lacking):
            pairs = zip(wave, own.sums(layout, models, len(wave)), strict=True)
            job.log("audit", [row for pair in pairs for row in own.table_rows(*pair)])
            show(done := done + len(wave))


def evaluate_starts(job: Job, saved: Sequence[Snapshot]) -> None:
    """Scores the checkpoints that a fork starts from, as their own run would have."""
    config, lacking, done = job.config, _lacking(job, "evaluations", saved, 1), 0
    if not lacking:
        return
    redone = {(each.lane, each.step) for each in lacking}
    on_leader(
        lambda: job.run.table("paths").drop(lambda row: (Lane.of(row), row["step"]) in redone)
    )
    with job.display.progress("Evaluating", len(lacking), "checkpoints") as show:
        show(done)
        for step in sorted({each.step for each in lacking}):
            final = step == config.offline.steps
            episodes = config.evaluation.count(final)
            here = [each for each in lacking if each.step == step]
            stream = Stream.OFFLINE_EVALUATION
            for rows, outcome in Evaluator(job).play_saved(here, stream, episodes):
                job.log(
                    "paths", path_rows(list(map(Lane.of, rows)), step, outcome) if final else []
                )
                job.log("evaluations", rows)
                show(done := done + len(rows))


def finetune(job: Job, plan: Plan, saved: Sequence[Snapshot]) -> None:
    barrier()  # The audit is on disk.
    audits = recorded(job.run.table("audit").read(), saved)
    starts = {(each.lane, each.step): (each, audits.get(each)) for each in saved}
    waves = _waves(job, plan, "online")
    phases = [(wave, OnlinePhase(job, wave.layout, wave.lanes, starts)) for wave in waves]
    run_waves(job, "Fine-tuning", "steps", phases)
