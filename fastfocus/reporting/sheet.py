"""A table of results, and its forms: terminal, CSV and LaTeX."""

import dataclasses
import functools
import math
import unicodedata
from pathlib import Path
from typing import Any

import rich.box
import rich.console
import rich.table
import rich.text

from fastfocus.reporting.statistics import Estimate
from fastfocus.runs.tables import Row, write_csv

_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "≥": r"$\geq$"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "→": r"$\to$", "≤": r"$\leq$"}
    | {"\N{MINUS SIGN}": "$-$", "\N{GREEK SMALL LETTER LAMDA}": r"$\lambda$"}
    | {
        unicodedata.lookup(f"GREEK SMALL LETTER {name}"): f"$\\{name}$"
        for name in "alpha beta gamma delta epsilon zeta eta theta iota kappa mu nu xi pi rho "
        "sigma tau upsilon phi chi psi omega".split()
    }
)

INTERVAL_NOTE = (
    "Mean [95% interval] over each result's seeds: Student's t, but never narrower than the "
    "episodes allow. With ten seeds or fewer, a success rate's also allows for one more seed that "
    "fails. One seed gives no interval."
)


def over_seeds(counts: set[int], what: str) -> str:
    """A heading for means that are over these numbers of seeds."""
    if counts == {1}:
        return "one seed, so no interval"
    return f"{what} over {' to '.join(map(str, sorted({min(counts), max(counts)})))} seeds"


def definition_note(definition: str) -> str:
    return f"The audit's definition is `{definition}`." if definition else ""


class Lines(tuple[str, ...]):
    """A cell of several lines. Those after the first are details, in smaller type."""


def _in_latex(value: Any, text: str) -> str:
    if not isinstance(value, Lines):
        return text.translate(_LATEX)
    first, *details = (line.translate(_LATEX) for line in value)
    lines = r" \\ ".join([first, *(rf"{{\scriptsize {line}}}" for line in details)])
    return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{lines}\end{{tabular}}"


@dataclasses.dataclass(frozen=True)
class Sheet:
    # Of its files.
    name: str
    title: str
    # Cells are text, numbers, estimates, `Lines` or None. The first row's keys are the columns.
    rows: list[Row]
    note: str = ""
    # Format specifications by column; the default has two decimals.
    styles: dict[str, str] = dataclasses.field(default_factory=dict)
    # In a table that holds figures of the audit: its definition, which every form of it names.
    definition: str = ""
    # The rows of its CSV, where a program needs them in another shape than a reader does.
    tidy: list[Row] | None = None
    # Its last row sums up the others.
    totals: bool = False
    # Its cells hold long text, which a page may wrap.
    wraps: bool = False

    @property
    def full_note(self) -> str:
        return f"{self.note} {definition_note(self.definition)}".strip()

    @property
    def columns(self) -> list[str]:
        return list(self.rows[0])

    def _text(self, column: str, value: Any) -> str:
        style = self.styles.get(column, ".2f")
        if isinstance(value, Estimate):
            return value.text(style)
        if isinstance(value, Lines):
            return "\n".join(value)
        if isinstance(value, float):
            return "n/a" if math.isnan(value) else format(value, style)
        return "" if value is None else str(value)

    @functools.cached_property
    def cells(self) -> list[list[str]]:
        return [
            [self._text(column, row.get(column)) for column in self.columns] for row in self.rows
        ]

    def __rich__(self) -> rich.console.Group:
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
        for column in self.columns:
            table.add_column(rich.text.Text(column), overflow="fold")
        for cells in self.cells:
            table.add_row(*map(rich.text.Text, cells))
        heading = [rich.text.Text(f"\n{self.title}", "bold"), rich.text.Text(self.full_note, "dim")]
        return rich.console.Group(*filter(None, heading), table)

    def write_csv(self, path: Path) -> None:
        """At full precision, with the ends of an interval in columns of their own."""
        source = self.tidy or self.rows
        rows: list[Row] = [{} for _ in source]
        for column in source[0]:
            interval = any(isinstance(row.get(column), Estimate) for row in source)
            names = (column, f"{column} low", f"{column} high")[: 3 if interval else 1]
            for flat, row in zip(rows, source, strict=True):
                value = row.get(column)
                values = value if isinstance(value, Estimate) else (value, None, None)
                flat |= {
                    name: x if x == x else None for name, x in zip(names, values, strict=False)
                }
        if self.definition:
            rows = [row | {"definition": self.definition} for row in rows]
        write_csv(path, list(rows[0]), rows)

    def latex(self) -> str:
        """A tabular for the booktabs package."""
        head, *body = (
            " & ".join(map(_in_latex, map(row.get, self.columns), cells)) + r" \\"
            for row, cells in zip([{}, *self.rows], [self.columns, *self.cells], strict=True)
        )
        body[-1:-1] = [r"\midrule"] * self.totals
        start = rf"\begin{{tabular}}{{{'l' * len(self.columns)}}}"
        lines = [start, r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
        if self.definition:
            lines.append(
                rf"\multicolumn{{{len(self.columns)}}}{{l}}{{Audit: {self.definition}}} \\"
            )
        return "\n".join([*lines, r"\end{tabular}", ""])
