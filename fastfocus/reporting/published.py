"""Published figures beside ours. published.csv holds them, in percent or as normalised scores."""

import csv
import functools
from pathlib import Path

from fastfocus.reporting.grid import FULL_MARKS, Grid, pretrained, result
from fastfocus.reporting.results import Results
from fastfocus.reporting.sheet import Sheet
from fastfocus.runs.tables import Row
from fastfocus.tasks.registry import built_in

SOURCES = {
    "corl": "CORL's README, github.com/corl-team/CORL at eeeeef2",
    "fql": "Flow Q-Learning (Park, Li and Levine, 2025)",
    "road": "ROAD's extended abstract, Table 1",
}


@functools.cache
def figures() -> list[dict[str, str]]:
    text = Path(__file__).with_suffix(".csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def _comparable(results: Results) -> str:
    task, rules, data = results.manifest.task, results.config.task, results.manifest.data
    if data and data.origin == "generated":
        return "no: our data is generated"
    if rules.episode_steps or rules.goal != "d4rl":
        return "no: our goal or time limit is another"
    if data and data.origin == task.publisher:
        return "the same data; the settings may differ"
    return f"only if our data is {task.publisher}'s"


def beside_ours(grid: Grid) -> Sheet | None:
    rows: list[Row] = []
    for heading, measure in grid.tasks.items():
        cells = {x.name: x.cells[heading] for x in grid.methods if heading in grid.finished(x)}
        if not cells:
            continue
        results = next(iter(cells.values())).results
        task = results.manifest.task
        theirs = [row for row in figures() if row["task"] == task.name]
        if not theirs or built_in(task.name) != task:
            continue
        for name, cell in cells.items():
            before, after = pretrained(cell), result(cell)
            ours = {"pretrained": before.value, "fine-tuned": after.value if cell.variant else None}
            rows.append(
                {"task": heading, "method": name}
                | ours
                | {"source": "this report", "comparable": ""}
            )
        for row in theirs:
            unit, phases = 100 / FULL_MARKS[measure.name], ("pretrained", "fine-tuned")
            values = {x: float(row[x]) / unit if row[x] else None for x in phases}
            about = {"source": SOURCES[row["source"]], "comparable": _comparable(results)}
            rows.append({"task": heading, "method": row["method"]} | values | about)
    note = "Means over seeds. The published runs are at full size, on D4RL's or OGBench's own data."
    return Sheet("published", "Beside published figures", rows, note) if rows else None
