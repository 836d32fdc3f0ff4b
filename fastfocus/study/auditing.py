"""The audit as a job of its own, with the checks of how far its ranking can be trusted."""

import collections
import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from fastfocus.agents.learner import Learner, Model
from fastfocus.config.checking import MAX_COUNT, check, fork_steps
from fastfocus.config.loading import override
from fastfocus.config.options import Options
from fastfocus.config.settings import Focus
from fastfocus.config.variants import Pool
from fastfocus.files import short_hash
from fastfocus.focus.footprints import Audit, intervals
from fastfocus.focus.pools import pool_mask
from fastfocus.loop import devices
from fastfocus.loop.lanes import Layout
from fastfocus.randomness import Stream
from fastfocus.reporting import audit_tables
from fastfocus.reporting.display import Display
from fastfocus.reporting.results import metric_of
from fastfocus.reporting.statistics import Estimate
from fastfocus.runs import snapshots
from fastfocus.runs.compatibility import pretraining_key
from fastfocus.runs.folder import Paths, side_folder
from fastfocus.runs.lane import Lane
from fastfocus.runs.snapshots import Snapshot, Source
from fastfocus.runs.tables import Row, as_arrays, write_csv
from fastfocus.study.auditor import Auditor, audit_rows
from fastfocus.study.bench import Bench, size_of
from fastfocus.study.plan import working_bytes
from fastfocus.study.pretraining import OfflineProgram
from fastfocus.study.scoring import Scorer
from fastfocus.study.sources import config_of, data_for

HORIZONS = (1, 10, 100, 1000)
_UPDATES_PER_CALL = 20


@dataclasses.dataclass(frozen=True)
class AuditResult:
    """Tables as dicts of arrays, by column."""

    folder: Path
    # audit.csv: a row for each head of each checkpoint.
    heads: dict[str, np.ndarray]
    # persistence.csv; empty unless it was asked for.
    persistence: dict[str, np.ndarray]


def _as_critic(model: Model) -> Model:
    """The model with its target critic in the critic's place."""
    return model.replace(params=model.params | {"critic": model.target})


class _Group:
    """Checkpoints that share networks and data, and so compiled programs."""

    def __init__(self, sources: Sequence[Source], given: Row, samples: int | str) -> None:
        rows = MAX_COUNT if samples == "all" else samples
        config = check(
            override(
                config_of(sources[0]),
                {"focus.samples": rows, "physics": "auto", "pools": "all", "mixing": "none"},
            )
        )
        dataset, _ = data_for(sources[0], given)
        self.bench = Bench(config, dataset.task)
        self.data = self.bench.take_data(dataset)
        self.auditor = Auditor(self.bench, self.data)
        self.names = {each: source.path.name for source in sources for each in source.snapshots}
        self.evaluations: dict[Snapshot, Row] = {}
        for source in sources:
            table = source.run.table("evaluations").read() if source.run else []
            logged = {(Lane.of(row), row["step"]): row for row in table}
            self.evaluations |= {
                each: logged[key]
                for each in source.snapshots
                if (key := (each.lane, each.step)) in logged
            }

    def evaluate_the_rest(self) -> None:
        """WSRL's checkpoints come with no evaluation."""
        lacking = [each for each in self.names if each not in self.evaluations]
        played = Scorer(self.bench).play_saved(
            lacking, Stream.OFFLINE_EVALUATION, self.bench.config.evaluation.episodes
        )
        self.evaluations |= zip(lacking, (row for rows, _ in played for row in rows), strict=True)

    def audits(self) -> Iterator[tuple[list[Row], Row]]:
        """For each checkpoint, its rows of audit.csv and its row of Table 1."""
        metric = metric_of(list(self.evaluations.values()))
        for layout, wave in self.auditor.waves(list(self.names)):
            models = layout.put(snapshots.load(wave, self.bench.template.model))
            sums = self.auditor.sums(layout, models, len(wave))
            targets = self.auditor.audit(layout, _as_critic(models), len(wave))
            del models
            for snapshot, own, target in zip(wave, sums, targets, strict=True):
                audit, name = Audit.of(own, self.auditor.rows), {"run": self.names[snapshot]}
                footprints, cv = intervals(own, self.auditor.rows)
                heads = [
                    row
                    | {
                        "footprint_low": low,
                        "footprint_high": high,
                        "cv": audit.cv,
                        "cv_low": cv[0],
                        "cv_high": cv[1],
                    }
                    | {
                        f"target_{key}": of_target[key]
                        for key in ("gap", "inconsistency", "footprint", "exposure", "score")
                    }
                    | name
                    for row, of_target, (low, high) in zip(
                        audit_rows(snapshot, audit),
                        audit_rows(snapshot, target),
                        footprints.T,
                        strict=True,
                    )
                ]
                result = self.evaluations[snapshot][metric]
                row = name | audit_tables.checkpoint_row(
                    snapshot.lane.seed, snapshot.step, audit, metric, result
                )
                extra = {
                    "CV": Estimate(float(audit.cv), *cv),
                    "target CV": float(target.cv),
                    "target max head": audit_tables.top_head(target),
                }
                yield heads, row | extra

    def _rankings(
        self, layout: Layout, learner: Learner, count: int
    ) -> dict[str, list[tuple[object, ...]]]:
        """By critic and lane: the top head and both pools. A failed lane's NaN equals nothing."""

        def ranking(audit: Audit) -> tuple[object, ...]:
            if (top := audit_tables.top_head(audit)) is None:
                return (np.nan,) * 3
            return top, *(
                pool_mask(Pool(rule), audit, self.bench.config, (0,)).tolist()
                for rule in ("low", "high")
            )

        models = {"online": learner.model, "target": _as_critic(learner.model)}
        return {
            name: list(map(ranking, self.auditor.audit(layout, model, count)))
            for name, model in models.items()
        }

    def persistence(self, show: Callable[[int], None]) -> Iterator[Row]:
        """Continues pretraining, on the draws that the run itself would have had."""
        lane_bytes = 3 * size_of(self.bench.template) + working_bytes(self.bench, Lane(0))
        total = 0
        for layout, wave in self.auditor.waves(list(self.names), lane_bytes):
            learner, done = layout.put(snapshots.load(wave, self.bench.template)), 0
            before, seeds = (
                self._rankings(layout, learner, len(wave)),
                [each.lane.seed for each in wave],
            )
            program = OfflineProgram(self.bench, self.data, layout)
            for horizon in HORIZONS:
                while count := min(horizon - done, _UPDATES_PER_CALL):
                    learner, metrics = program.updates(
                        learner, seeds, [each.step + done for each in wave], count
                    )
                    jax.block_until_ready(metrics)
                    done += count
                    show(total := total + count * len(wave))
                for critic, now in self._rankings(layout, learner, len(wave)).items():
                    for each, old, new in zip(wave, before[critic], now, strict=True):
                        names = ("same_top_head", "same_low_pool", "same_high_pool")
                        same = {
                            name: int(a == b) for name, a, b in zip(names, old, new, strict=True)
                        }
                        yield {
                            "run": self.names[each],
                            "seed": each.lane.seed,
                            "step": each.step,
                            "critic": critic,
                            "updates": horizon,
                            **same,
                        }


def _grouped(sources: Sequence[Source], steps: Sequence[int | str]) -> list[list[Source]]:
    groups = collections.defaultdict(list)
    for source in sources:
        config = override(config_of(source), {"checkpoints": steps or "all"})
        wanted = fork_steps(config, sorted({each.step for each in source.snapshots}))
        chosen = tuple(each for each in source.snapshots if each.step in wanted)
        key = (
            (pretraining_key(source.run.manifest), source.run.manifest.task, config.pool_size)
            if source.run
            else str(source.shape)
        )
        groups[key].append(dataclasses.replace(source, snapshots=chosen))
    return list(groups.values())


def audit_checkpoints(
    paths: Paths,
    *,
    dataset: str | os.PathLike[str] | None = None,
    env: str | None = None,
    samples: int | str = Focus.samples,
    checkpoints: Sequence[int | str] = (),
    persistence: bool = False,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> AuditResult:
    """Audits every pretraining checkpoint at or under `paths`, ours or WSRL's."""
    devices.prepare(Options())
    display, sources = Display(quiet), snapshots.find(paths)
    groups = _grouped(sources, checkpoints)
    asked = [
        [each.path for group in groups for source in group for each in source.snapshots],
        dataset,
        env,
        samples,
    ]
    folder = side_folder(out or Path("runs", f"audit-{short_hash(asked)}"))
    heads: list[Row] = []
    lasting: list[Row] = []
    for members in groups:
        group, table, own_lasting = (
            _Group(members, {"dataset": dataset, "env": env}, samples),
            [],
            [],
        )
        with display.progress("Auditing", len(group.names), "checkpoints") as show:
            show(0)
            group.evaluate_the_rest()
            for rows, row in group.audits():
                heads += rows
                table.append(row)
                show(len(table))
        write_csv(folder / "audit.csv", list(heads[0]), heads)
        if persistence:
            with display.progress("Continuing", len(table) * HORIZONS[-1], "updates") as show:
                show(0)
                own_lasting = list(group.persistence(show))
            lasting += own_lasting
            write_csv(folder / "persistence.csv", list(lasting[0]), lasting)
        _print(display, table, own_lasting, int((group.auditor.rows >= 0).sum()))
    if not persistence:
        display.say("A ranking can change within a few updates; --persistence measures how fast.")
    display.say(f"Written to {folder}")
    return AuditResult(folder, as_arrays(heads), as_arrays(lasting) if lasting else {})


def _print(display: Display, table: list[Row], lasting: list[Row], samples: int) -> None:
    table = sorted(table, key=lambda row: (row["run"], row["seed"], row["step"]))
    one_run = len({row["run"] for row in table}) == 1
    shown = [
        {key: value for key, value in row.items() if not (one_run and key == "run")}
        for row in table
    ]
    note = f"CV has a 95% bootstrap interval over the {samples:,} calibration rows."
    display.console.print(audit_tables.each_checkpoint(shown, note))
    # A seed that is in two of the runs counts once.
    once = {(row["seed"], row["step"]): row | {"CV": row["CV"].value} for row in table}
    if len({seed for seed, _ in once}) > 1:
        display.console.print(audit_tables.over_seeds(list(once.values()), list(table[0])[3]))
    if lasting:
        display.console.print(audit_tables.persistence(lasting))
