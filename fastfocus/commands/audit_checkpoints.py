"""`audit`: the audit as a job of its own, with the checks of how far its ranking can be trusted."""

import collections
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastfocus.commands.keywords import with_env_object
from fastfocus.config.checking import check, fork_steps
from fastfocus.config.declaring import MAX_COUNT
from fastfocus.config.loading import flatten, override
from fastfocus.config.options import Options
from fastfocus.config.settings import Config, Focus
from fastfocus.datasets.dataset import Dataset
from fastfocus.errors import InputError
from fastfocus.files import short_hash
from fastfocus.focus.footprints import Audit, intervals
from fastfocus.lanes import devices
from fastfocus.randomness import Stream
from fastfocus.reporting import audit_tables
from fastfocus.reporting.display import Display
from fastfocus.reporting.measures import Measure
from fastfocus.reporting.statistics import Estimate, Sample
from fastfocus.runs import snapshots
from fastfocus.runs.folder import Paths
from fastfocus.runs.lane import Lane
from fastfocus.runs.outputs import Output
from fastfocus.runs.pooling import agree, grouped
from fastfocus.runs.snapshots import Snapshot, Source
from fastfocus.runs.tables import AUDIT_FIGURES, Row, as_arrays, write_csv
from fastfocus.scheduling import ranking_stability
from fastfocus.scheduling.audit import Auditor
from fastfocus.scheduling.data_needs import require_order
from fastfocus.scheduling.evaluation import Evaluator
from fastfocus.scheduling.job import Job
from fastfocus.scheduling.sources import config_of, data_for, pretrained_alike


@dataclasses.dataclass(frozen=True)
class AuditResult:
    """Tables as dicts of arrays, by column."""

    folder: Path
    # audit.csv: a row for each head of each checkpoint.
    heads: dict[str, np.ndarray]
    # persistence.csv; empty unless it was asked for.
    persistence: dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class _Finding:
    """One checkpoint's audit, with its intervals and that of its target critic."""

    snapshot: Snapshot
    audit: Audit
    target: Audit
    footprint_ends: np.ndarray
    cv_ends: np.ndarray
    sums: np.ndarray

    def head_rows(self, auditor: Auditor) -> list[Row]:
        rows = auditor.table_rows(self.snapshot, self.sums)
        for head, row in enumerate(rows):
            row["footprint_low"], row["footprint_high"] = self.footprint_ends[:, head]
            row["cv"], row["cv_low"], row["cv_high"] = self.audit.cv, *self.cv_ends
            row |= {f"target_{name}": getattr(self.target, name)[head] for name in AUDIT_FIGURES}
        return rows

    def table_row(self, metric: str, result: Sample) -> Row:
        seed, step = self.snapshot.lane.seed, self.snapshot.step
        return audit_tables.checkpoint_row(seed, step, self.audit, metric, result) | {
            "CV": Estimate(float(self.audit.cv), *self.cv_ends),
            "offline_sweep": self.snapshot.lane.offline_sweep,
            "target CV": float(self.target.cv),
            "target max head": self.target.top_head,
        }


def _findings(auditor: Auditor, saved: Sequence[Snapshot]) -> Iterator[_Finding]:
    for layout, wave, models in auditor.restored(saved):
        sums = auditor.sums(layout, models, len(wave))
        targets = auditor.audit(layout, models, len(wave), target=True)
        for each, own, target in zip(wave, sums, targets, strict=True):
            ends = intervals(own, auditor.rows)
            yield _Finding(each, Audit.of(own, auditor.rows), target, *ends, own)


def _evaluations(job: Job, sources: Sequence[Source]) -> dict[Snapshot, Row]:
    """Those that the runs logged. WSRL's checkpoints come with none, and are evaluated here."""
    found, lacking = {}, []
    for source in sources:
        table = source.run.table("evaluations").read() if source.run else []
        logged = {(Lane.of(row), row["step"]): row for row in table}
        for each in source.snapshots:
            if row := logged.get((each.lane, each.step)):
                found[each] = row
            else:
                lacking.append(each)
    episodes = job.config.evaluation.episodes
    played = Evaluator(job).play_saved(lacking, Stream.OFFLINE_EVALUATION, episodes)
    return found | dict(zip(lacking, (row for rows, _ in played for row in rows), strict=True))


def _auditor(source: Source, dataset: Dataset, samples: int | str, changes: Row) -> Auditor:
    changes = changes | {
        "focus.samples": MAX_COUNT if samples == "all" else samples,
        "physics": "auto",
    }
    # The run's own pools and rules may be a user's, which this process does not know.
    changes |= {"pools": "all", "mixing": "none", "sweep": ()}
    config = check(override(config_of(source, dataset.task), changes))
    return Auditor(Job(config, dataset.task).use(dataset))


def _audited_alike(one: Source, other: Source, changes: Row) -> bool:
    def how(source: Source) -> object:
        config = override(config_of(source), changes)
        return source.run and source.run.manifest.task, config.pool_size, config.focus.definition

    return how(one) == how(other) and pretrained_alike(one, other)


def _grouped(
    sources: Sequence[Source], steps: Sequence[int | str], changes: Row
) -> list[list[Source]]:
    """The checkpoints at `steps`, in groups that share networks, data and definition."""
    chosen = []
    for source in sources:
        config = override(config_of(source), {"checkpoints": steps or "all"})
        config.require_ensemble()
        wanted = set(fork_steps(config, sorted({each.step for each in source.snapshots})))
        own = tuple(each for each in source.snapshots if each.step in wanted)
        chosen.append(dataclasses.replace(source, snapshots=own))
    return grouped(chosen, lambda source, group: _audited_alike(group[0], source, changes))


def _run_columns(sources: Sequence[Source]) -> dict[Snapshot, Row]:
    """A run goes by its folder's name, or by its whole path if two share one."""
    counts = collections.Counter(source.path.name for source in sources)
    return {
        each: {"run": source.path.name if counts[source.path.name] == 1 else str(source.path)}
        for source in sources
        for each in source.snapshots
    }


def _by_offline_sweep(display: Display, rows: list[Row]) -> Iterator[list[Row]]:
    """Each value of --offline.sweep's rows in turn, under a heading and without that column."""
    for point in dict.fromkeys(row["offline_sweep"] for row in rows):
        if point:
            display.say(f"\nPretrained with {point}")
        own = (row for row in rows if row["offline_sweep"] == point)
        yield [{key: x for key, x in row.items() if key != "offline_sweep"} for row in own]


def _print(display: Display, table: list[Row], measure: Measure, auditor: Auditor) -> None:
    samples, definition = int((auditor.rows >= 0).sum()), auditor.definition
    table = sorted(table, key=lambda row: (row["run"], row["seed"], row["step"]))
    if len({row["run"] for row in table}) == 1:
        table = [{key: value for key, value in row.items() if key != "run"} for row in table]
    note = f"CV has a 95% bootstrap interval over the {samples:,} calibration rows."
    display.console.print(audit_tables.each_checkpoint(table, definition, note))
    # A checkpoint that is in two of the runs counts once. Two that differ are not one seed.
    once: dict[tuple[int, int], Row] = {}
    for row in table:
        first = once.setdefault((row["seed"], row["step"]), row | {"CV": row["CV"].value})
        if not agree([first["mean footprint"]], [row["mean footprint"]]):
            display.say(f"Seed {row['seed']} differs between the runs, so they are not pooled.")
            return
    if len({seed for seed, _ in once}) > 1:
        display.console.print(audit_tables.over_seeds(list(once.values()), measure, definition))


def audit_checkpoints(
    paths: Paths,
    *,
    dataset: str | os.PathLike[str] | None = None,
    env: Any = None,
    samples: int | str = Focus.samples,
    checkpoints: Sequence[int | str] = (),
    persistence: bool = False,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> AuditResult:
    """Audits every pretraining checkpoint at or under `paths`, ours or WSRL's.

    A run is audited by its own definition, and WSRL's checkpoints by the authors', unless there is
    a `focus={"definition": ...}`.
    """
    changes = {key: value for key, value in flatten(settings).items() if value is not None}
    for key in changes.keys() - {"focus.definition"}:
        raise InputError(f"The audit has no option '{key}'. Its one setting is focus.definition.")
    override(Config(), changes)
    devices.prepare(Options())
    display, env = Display(quiet), with_env_object(env, {})["env"]
    groups = _grouped(snapshots.find(paths), checkpoints, changes)
    run_of = _run_columns([source for group in groups for source in group])
    asked = [[each.path for each in run_of], dataset, env, samples, *changes.values()]
    subject, names = short_hash(asked), ["audit.csv", "persistence.csv"]
    output = Output(out or Path("runs", f"audit-{subject}"), "audit", adopted=[] if out else names)
    output.require_free(*names[: 1 + persistence])

    def publish(name: str, rows: list[Row]) -> None:
        with output.writing(subject) as scratch:
            columns = sorted(
                rows[0], key=lambda column: column in ("offline_sweep", "margin_error")
            )
            write_csv(scratch / name, columns, rows)

    heads: list[Row] = []
    auditors = []
    for group in groups:
        data, _ = data_for(group[0], {"dataset": dataset, "env": env})
        for warning in data.warnings:
            display.say(f"Warning: {warning}")
        auditor = _auditor(group[0], data, samples, changes)
        if persistence:
            require_order(auditor.job.config, data, pretrains=True)
        saved = [each for source in group for each in source.snapshots]
        table = []
        with display.progress("Auditing", len(saved), "checkpoints") as show:
            show(0)
            evaluations = _evaluations(auditor.job, group)
            measure = Measure.of(data.task, list(evaluations.values()))
            for finding in _findings(auditor, saved):
                run, result = (
                    run_of[finding.snapshot],
                    measure.sample(evaluations[finding.snapshot]),
                )
                heads += [row | run for row in finding.head_rows(auditor)]
                table.append(run | finding.table_row(measure.name, result))
                show(len(table))
        for part in _by_offline_sweep(display, table):
            _print(display, part, measure, auditor)
        auditors += [(auditor, saved)] * persistence
    publish("audit.csv", heads)
    continued: list[Row] = []
    for auditor, saved in auditors:
        with display.progress(
            "Continuing", len(saved) * ranking_stability.HORIZONS[-1], "updates"
        ) as show:
            show(0)
            rows = [
                run_of[each] | row for each, row in ranking_stability.measure(auditor, saved, show)
            ]
        continued += rows
        for part in _by_offline_sweep(display, rows):
            display.console.print(audit_tables.persistence(part, auditor.definition))
    if persistence:
        publish("persistence.csv", continued)
    else:
        display.say("A ranking can change within a few updates; --persistence measures how fast.")
    display.say(f"Written to {output.folder}")
    return AuditResult(output.folder, as_arrays(heads), as_arrays(continued) if continued else {})
