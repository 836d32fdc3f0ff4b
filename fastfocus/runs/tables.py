"""The tidy CSV tables of a run."""

import csv
import io
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastfocus.errors import InputError
from fastfocus.files import read_text, replacing
from fastfocus.runs.migration import FORMAT_1_COLUMNS

Row = dict[str, Any]

_LANE = ("phase", "seed", "checkpoint", "pool", "mixing", "sweep", "step")
METRICS = (
    "q",
    "td_loss",
    "actor_loss",
    "entropy",
    "temperature",
    "gap",
    "multiplier",
    "value_loss",
)
AUDIT_FIGURES = ("gap", "inconsistency", "footprint", "exposure", "score")
COLUMNS = {
    "evaluations": (*_LANE, "episodes", "success", "return", "score"),
    "audit": ("seed", "step", "head", *AUDIT_FIGURES, "definition"),
    "mixing": (*_LANE, "ratio", "share", "reward"),
    "pools": (*_LANE, "heads"),
    "training": (*_LANE, *METRICS, "health"),
    "paths": (*_LANE, "episode", "success", "x", "y"),
}
_TEXT = ("phase", "pool", "mixing", "sweep", "heads", "health", "x", "y", "definition")
_WHOLE = ("seed", "checkpoint", "step", "episodes", "episode", "head")


def _parse(column: str, cell: str) -> Any:
    if column in _TEXT:
        return cell
    return None if cell == "" else int(cell) if column in _WHOLE else float(cell)


def _cell(value: Any) -> Any:
    # A spreadsheet would run text that starts like a formula.
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def _lines(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(_lines([columns, *([row.get(key) for key in columns] for row in rows)]))


def as_arrays(rows: Sequence[Row], columns: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    """One array for each column. A missing number is NaN."""
    return {
        column: np.array([np.nan if row.get(column) is None else row[column] for row in rows])
        for column in columns or rows[0]
    }


class Table:
    """Rows are appended and synced. A line that a crash cut short is not a row.

    A file from an earlier format keeps its columns, and is read as if it had today's.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self.path, self.columns = folder / f"{name}.csv", COLUMNS[name]

    def _stored_columns(self) -> Sequence[str]:
        if not self.path.exists():
            return self.columns
        with self.path.open("rb") as file:
            header = file.readline()
        lacking = [key for key in FORMAT_1_COLUMNS if key.encode() not in header]
        return [key for key in self.columns if key not in lacking]

    def read(self) -> list[Row]:
        if not self.path.exists():
            return []
        text = read_text(self.path)
        reader = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1]))
        try:
            rows = (FORMAT_1_COLUMNS | row for row in reader)
            return [{key: _parse(key, row[key]) for key in self.columns} for row in rows]
        except (KeyError, ValueError, TypeError) as error:
            raise InputError(
                f"{self.path}, line {reader.line_num}, is not as it was written: {error!r}."
            ) from None

    def append(self, rows: Sequence[Row]) -> None:
        if not self.path.exists():
            write_csv(self.path, self.columns, rows)
        elif rows:
            columns = self._stored_columns()
            with self.path.open("ab") as file:
                file.write(_lines([row.get(key) for key in columns] for row in rows))
                file.flush()
                os.fsync(file.fileno())

    def drop(self, unwanted: Callable[[Row], bool]) -> None:
        """Also removes a cut line, and creates a table that is missing."""
        rows = self.read()
        kept = [row for row in rows if not unwanted(row)]
        if len(kept) < len(rows) or not (
            self.path.exists() and self.path.read_bytes().endswith(b"\n")
        ):
            write_csv(self.path, self._stored_columns(), kept)
