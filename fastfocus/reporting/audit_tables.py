"""Tables of the audit: FOCUS's Table 1, and how long a ranking lasts."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from fastfocus.focus.footprints import STRONG, Audit, regime
from fastfocus.reporting import statistics
from fastfocus.reporting.measures import Measure
from fastfocus.reporting.results import mean_of_finite
from fastfocus.reporting.sheet import INTERVAL_NOTE, Sheet
from fastfocus.reporting.statistics import Sample
from fastfocus.runs.tables import Row

_STYLES = {
    "mean footprint": ".3f",
    "CV": ".3f",
    "correlation": "+.2f",
    "max footprint": ".3f",
    "target CV": ".3f",
}


def checkpoint_row(seed: int, step: int, audit: Audit, metric: str, result: Sample | None) -> Row:
    return {
        "seed": seed,
        "step": step,
        metric: result,
        "mean footprint": float(audit.footprint.mean()),
        "CV": float(audit.cv),
        "regime": regime(float(audit.cv)),
        "correlation": float(audit.correlation),
        "max footprint": float(audit.footprint.max()),
        "max head": audit.top_head,
    }


def each_checkpoint(rows: list[Row], definition: str, note: str = "") -> Sheet:
    note = f"Heads count from 0. The correlation is of footprint with exposure. {note}".strip()
    title = "The audit of each checkpoint (FOCUS's Table 1)"
    rows = [
        {key: x.value if isinstance(x, Sample) else x for key, x in row.items()} for row in rows
    ]
    return Sheet("audit-each-seed", title, rows, note, _STYLES, definition)


def over_seeds(rows: Sequence[Row], measure: Measure, definition: str) -> Sheet:
    """From `checkpoint_row`s. Heads of different seeds are unrelated, so no head is named."""
    table, by_step = [], collections.defaultdict(list)
    for row in rows:
        by_step[row["step"]].append(row)
    for step, here in sorted(by_step.items()):

        def across(name: str, here: list[Row] = here) -> statistics.Estimate:
            return mean_of_finite(row[name] for row in here)

        regimes = collections.Counter(row["regime"] for row in here)
        table.append(
            {
                "step": step,
                "seeds": len(here),
                measure.name: measure.estimate(
                    [row[measure.name] for row in here if row[measure.name]]
                ),
                **{name: across(name).within(0, np.inf) for name in ("mean footprint", "CV")},
                "correlation": across("correlation").within(-1, 1),
                "max footprint": across("max footprint").within(0, np.inf),
                "seeds by regime": ", ".join(
                    f"{count} {name}" for name, count in sorted(regimes.items())
                ),
            }
        )
    note = f"{INTERVAL_NOTE} A seed whose regime is failed has no audit figures."
    title = "The audit over seeds (FOCUS's Table 1)"
    return Sheet("audit", title, table, note, _STYLES, definition)


def turnover(audits: Mapping[tuple[int, int], Audit], definition: str) -> Sheet | None:
    """How often the head with the largest footprint changes from one checkpoint to the next."""
    by_seed = collections.defaultdict(list)
    for (seed, _), audit in sorted(audits.items()):
        if audit.top_head is not None:
            by_seed[seed].append(audit)
    series = [own for own in by_seed.values() if len(own) > 1]
    if not series:
        return None
    heads = len(series[0][0].footprint)
    tops = [np.array([each.top_head for each in own]) for own in series]
    row = {
        "top head changes": statistics.share([list(np.diff(own) != 0) for own in tops]),
        "by chance": 1 - 1 / heads,
        "heads ever on top": statistics.mean([len(set(own)) for own in tops]).within(1, heads),
        f"checkpoints with CV > {STRONG}": statistics.share(
            [[bool(each.cv > STRONG) for each in own] for own in series]
        ),
        "seeds": len(series),
    }
    note = f"{INTERVAL_NOTE} Changes are a share of the pairs of consecutive checkpoints."
    return Sheet("top-head", "How often the top head changes", [row], note, definition=definition)


def persistence(rows: Sequence[Row], definition: str) -> Sheet:
    """Rows say, for a checkpoint, a critic and a number of updates, what was still the same."""
    table = []
    for critic, updates in sorted({(row["critic"], row["updates"]) for row in rows}):
        by_seed = collections.defaultdict(list)
        for row in rows:
            if (row["critic"], row["updates"]) == (critic, updates):
                by_seed[row["run"], row["seed"]].append(row)
        shares = {
            name.replace("_", " "): statistics.share(
                [[row[name] for row in own] for own in by_seed.values()]
            )
            for name in ("same_top_head", "same_low_pool", "same_high_pool")
        }
        table.append(
            {"critic": critic, "further updates": updates, **shares, "seeds": len(by_seed)}
        )
    note = f"The share of checkpoints. {INTERVAL_NOTE}"
    return Sheet("persistence", "Does the ranking last?", table, note, definition=definition)
