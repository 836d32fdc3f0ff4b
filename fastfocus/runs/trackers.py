"""Copies a run's rows to TensorBoard and to Weights & Biases, when asked."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence

from fastfocus.agents.interface import METRICS
from fastfocus.errors import InputError, needs_extra
from fastfocus.files import short_hash
from fastfocus.runs.folder import Run
from fastfocus.runs.lane import Lane
from fastfocus.runs.tables import COLUMNS, Row

# (table, rows)
Tracker = Callable[[str, Sequence[Row]], None]
LOGGED = {
    "evaluations": ("success", "return", "score", "length", "q_start", "discounted_return"),
    "training": (*METRICS, "training_success", "training_return"),
    "mixing": ("ratio", "share", "reward"),
}


def _scalars(table: str, row: Row) -> dict[str, float]:
    """Columns that the table does not always have are a learner's own metrics."""
    names = (*LOGGED[table], *(key for key in row if key not in COLUMNS[table]))
    return {f"{table}/{key}": row[key] for key in names if row.get(key) is not None}


@contextlib.contextmanager
def tensorboard(run: Run, lanes: Sequence[Lane], step: int) -> Iterator[Tracker]:
    """A TensorBoard run for each lane of a wave. Whatever was logged after `step` is withdrawn."""
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.summary import scalar

    # Not SummaryWriter, which holds a thread and several descriptors for each lane.
    writers = {}
    for lane in lanes:
        folder = run.path / "tensorboard" / str(lane)
        folder.mkdir(parents=True, exist_ok=True)
        suffix = f".{len(list(folder.iterdir()))}"
        writers[lane] = EventsWriter(str(folder / "events"), suffix)
        writers[lane].write_event(
            Event(step=step + 1, session_log=SessionLog(status=SessionLog.START))
        )

    def track(table: str, rows: Sequence[Row]) -> None:
        for row in rows:
            writer = writers[Lane.of(row)]
            for name, value in _scalars(table, row).items():
                writer.write_event(
                    Event(step=row["step"], wall_time=time.time(), summary=scalar(name, value))
                )
            writer.flush()

    try:
        yield track
    finally:
        for writer in writers.values():
            writer.close()


@contextlib.contextmanager
def weights_and_biases(run: Run, project: str) -> Iterator[Tracker]:
    """One W&B run for the folder, with a section and a step axis for each lane."""
    with needs_extra("wandb", "--wandb"):
        import wandb

    try:
        session = wandb.init(
            project=project,
            name=run.name,
            id=short_hash([run.path.resolve(), run.manifest.data], 16),
            resume="allow",
            dir=run.path,
            config=dataclasses.asdict(run.config),
            settings=wandb.Settings(silent=True, console="off"),
        )
    except wandb.Error as error:
        raise InputError(f"Weights & Biases: {error}") from None
    declared = set()

    def track(table: str, rows: Sequence[Row]) -> None:
        by_step: dict[int, dict[str, float]] = collections.defaultdict(dict)
        for row in rows:
            if (lane := Lane.of(row)) not in declared:
                declared.add(lane)
                session.define_metric(f"{lane}/*", step_metric=f"{lane}/step")
            values = _scalars(table, row) | {"step": row["step"]}
            by_step[row["step"]] |= {f"{lane}/{name}": value for name, value in values.items()}
        for values in by_step.values():
            session.log(values)

    try:
        yield track
    finally:
        session.finish()
