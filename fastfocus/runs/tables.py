"""The tidy CSV tables of a run."""

import csv
import io
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastfocus.agents.interface import METRICS
from fastfocus.errors import InputError
from fastfocus.files import read_text, replacing
from fastfocus.runs.migration import ADDED_COLUMNS

Row = dict[str, Any]

_LANE = ("phase", "seed", "checkpoint", "pool", "mixing", "sweep", "step")
AUDIT_FIGURES = ("gap", "inconsistency", "footprint", "exposure", "score")
_FIRST_COLUMNS = {
    "evaluations": (*_LANE, "episodes", "success", "return", "score", "return_std"),
    "audit": ("seed", "step", "head", *AUDIT_FIGURES, "definition"),
    "mixing": (*_LANE, "ratio", "share", "reward"),
    "pools": (*_LANE, "heads"),
    "training": (*_LANE, *METRICS, "health"),
    "paths": (*_LANE, "episode", "success", "x", "y"),
}
_LAST_COLUMNS = {
    "evaluations": ("length", "q_start", "discounted_return"),
    "audit": ("margin_error",),
    "training": ("training_episodes", "training_success", "training_return"),
}
COLUMNS = {
    name: (*own, "offline_sweep", *_LAST_COLUMNS.get(name, ()), *["by_cv"] * ("pool" in own))
    for name, own in _FIRST_COLUMNS.items()
}
_TEXT = (
    "offline_sweep",
    "by_cv",
    "phase",
    "pool",
    "mixing",
    "sweep",
    "heads",
    "health",
    "x",
    "y",
    "definition",
)
_WHOLE = ("seed", "checkpoint", "step", "episodes", "episode", "head", "training_episodes")


csv.field_size_limit(2**31 - 1)  # The path of a long episode is one cell.
_FORMULA = re.compile(r"[=+\-@\t\r]")


def _parse(column: str, cell: str) -> Any:
    if column in _TEXT:
        return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell
    if cell == "":
        return None
    number = float(cell)
    if column in _WHOLE and not number.is_integer():
        raise ValueError(f"{column} is {cell}")
    return int(number) if column in _WHOLE else number


def _cell(value: Any) -> Any:
    # A spreadsheet would run text that starts like a formula.
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _lines(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _cells(columns: Sequence[str], rows: Iterable[Row]) -> Iterator[list[Any]]:
    return ([_cell(row.get(key)) for key in columns] for row in rows)


def _replace(path: Path, lines: Iterable[Iterable[Any]]) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(_lines(lines))


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    _replace(path, itertools.chain([map(_cell, columns)], _cells(columns, rows)))


def as_arrays(rows: Sequence[Row], columns: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    """One array for each column. A missing number is NaN."""
    return {
        column: np.array([np.nan if row.get(column) is None else row[column] for row in rows])
        for column in columns or rows[0]
    }


class Table:
    """Rows are appended and synced. A file keeps the columns that it has, in their order.

    So one from an earlier format, or saved again by another program, is read as if it had today's.
    """

    def __init__(
        self, folder: Path, name: str, finished: bool = False, extra: Sequence[str] = ()
    ) -> None:
        """Unless its run is `finished`, a last line that a crash cut short is not a row.

        `extra` names more columns of numbers: a learner's own metrics.
        """
        self.path, self.columns = folder / f"{name}.csv", (*COLUMNS[name], *extra)
        self._finished = finished

    def _fault(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}, is not as it was written: {cause}.")

    def _row(self, header: Sequence[str], cells: Sequence[str]) -> Row:
        if len(cells) != len(header):
            raise ValueError(f"it has {len(cells)} cells, and the header {len(header)}")
        stored = ADDED_COLUMNS | dict(zip(header, cells, strict=True))
        row = {key: _parse(key, stored[key]) for key in self.columns}
        if row["seed"] is None or row["step"] is None:
            raise ValueError("it has no seed or no step")
        if "head" in row:  # pandas writes NaN as an empty cell.
            row |= {key: float("nan") for key in AUDIT_FIGURES if row[key] is None}
        return row

    def _stored(
        self, certain: bool = False, unless: tuple[str, str] | None = None
    ) -> tuple[list[str], list[tuple[list[str], Row]]]:
        """The header, and each row as its cells and as values."""
        text = read_text(self.path)
        reader = csv.reader(io.StringIO(text))
        header, found = next(reader, []), []
        if lacking := [key for key in self.columns if key not in (*header, *ADDED_COLUMNS)]:
            mark = next((mark for mark in ";\t|" if len(header) == 1 and mark in header[0]), "")
            cause = f"its cells are separated by {mark!r}. Save it with commas"
            raise self._fault(1, cause if mark else f"it has no column '{lacking[0]}'")
        # A last line with no newline may be whole, or may have been cut anywhere.
        doubtful = 0 if self._finished or text.endswith("\n") else text.count("\n") + 1
        column, skipped = (header.index(unless[0]), unless[1]) if unless else (0, None)
        try:
            for cells in reader:
                if len(cells) == len(header) and cells[column] == skipped:
                    continue
                if any(map(str.strip, cells)) and not (certain and reader.line_num == doubtful):
                    found.append((cells, self._row(header, cells)))
        except (ValueError, csv.Error) as error:
            if reader.line_num != doubtful:
                raise self._fault(reader.line_num, str(error)) from None
        return header, found

    def read(self, certain: bool = False, unless: tuple[str, str] | None = None) -> list[Row]:
        """`certain` leaves out a last row whose last cell a crash may have cut.

        `unless` is a column and a text. Rows that have it there are skipped, which is quick.
        """
        return [row for _, row in self._stored(certain, unless)[1]] if self.path.exists() else []

    def _ends_with_newline(self) -> bool:
        with self.path.open("rb") as file:
            file.seek(max(self.path.stat().st_size - 1, 0))
            return file.read(1) == b"\n"

    def append(self, rows: Sequence[Row]) -> None:
        """Also removes a cut line, and creates a table that is missing."""
        if not self.path.exists():
            write_csv(self.path, self.columns, rows)
            return
        if not self._ends_with_newline():
            self.drop(lambda row: False)
        if rows:
            with self.path.open(encoding="utf-8-sig") as text:
                header = next(csv.reader(text))
            with self.path.open("ab") as file:
                file.write(_lines(_cells(header, rows)))
                file.flush()
                os.fsync(file.fileno())

    def drop(self, unwanted: Callable[[Row], bool]) -> None:
        if not self.path.exists():
            return
        header, rows = self._stored()
        kept = [cells for cells, row in rows if not unwanted(row)]
        if len(kept) < len(rows) or not self._ends_with_newline():
            _replace(self.path, [header, *kept])
