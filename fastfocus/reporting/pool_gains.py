"""What each pool gains in AUC over all of a seed's checkpoints, and whether that grows with CV."""

import collections
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastfocus.reporting import statistics
from fastfocus.reporting.comparisons import transfers, with_controls
from fastfocus.reporting.results import Results
from fastfocus.reporting.sheet import INTERVAL_NOTE, Sheet
from fastfocus.reporting.statistics import Sample
from fastfocus.runs.tables import Row


class Pair(NamedTuple):
    """The AUC of a pool and of its control, from one checkpoint of one seed."""

    cv: float
    own: Sample
    control: Sample

    @property
    def gain(self) -> float:
        return self.own.value - self.control.value


# By seed, then by the checkpoint's step.
Pairs = Mapping[int, Mapping[int, Pair]]
# By the pool's name.
Gains = Mapping[str, Pairs]


def gains(results: Results, burn_in: int, control: str) -> Gains:
    found: dict[str, dict[int, dict[int, Pair]]] = collections.defaultdict(dict)
    ways = {(variant.mixing, variant.sweep) for variant in results.variants}
    for variant, other in with_controls(results, control):
        own, theirs = (transfers(results, each, burn_in)["AUC"] for each in (variant, other))
        name = ", ".join(filter(None, variant[1:] if len(ways) > 1 else [variant.pool]))
        cvs = results.start_cv(variant)
        for seed, step in results.checkpoints(variant).items():
            if seed in own and seed in theirs:
                pair = Pair(cvs.get(seed, math.nan), own[seed], theirs[seed])
                if math.isfinite(pair.gain):
                    found[name].setdefault(seed, {})[step] = pair
    return dict(found)


def _with_a_cv(pairs: Pairs) -> list[list[Pair]]:
    """By seed. A checkpoint that turned NaN has none."""
    found = ([x for x in own.values() if math.isfinite(x.cv)] for own in pairs.values())
    return list(filter(None, found))


def audited(found: Gains) -> Gains:
    return {name: pairs for name, pairs in found.items() if _with_a_cv(pairs)}


def cv_and_gain(pairs: Pairs) -> list[np.ndarray]:
    """For each seed, (checkpoints, 2)."""
    return [np.array([(x.cv, x.gain) for x in own]) for own in _with_a_cv(pairs)]


def _over_checkpoints(results: Results, pairs: Pairs) -> Row:
    sides = [
        {
            seed: Sample.mean_of([getattr(x, side) for x in own.values()])
            for seed, own in pairs.items()
        }
        for side in ("own", "control")
    ]
    ranked = [sorted(own) for own in _with_a_cv(pairs) if len(own) > 1]
    return {
        "gain in AUC": results.measure.difference(*sides),
        "highest CV minus lowest": statistics.mean([own[-1].gain - own[0].gain for own in ranked]),
        "checkpoints": sum(map(len, pairs.values())),
        "seeds": len(pairs),
    }


def table(results: Results, by_control: Mapping[str, Gains]) -> Sheet | None:
    """Only where seeds were fine-tuned from several checkpoints."""
    rows = [
        {"pool": name, "minus": control} | _over_checkpoints(results, pairs)
        for control, found in by_control.items()
        for name, pairs in found.items()
    ]
    if not any(row["checkpoints"] > row["seeds"] for row in rows):
        return None
    note = (
        "A seed's gain is its mean over its checkpoints. The next column is its gain from the "
        f"checkpoint of highest CV, minus that from the one of lowest. {INTERVAL_NOTE}"
    )
    styles = dict.fromkeys(("gain in AUC", "highest CV minus lowest"), f"+{results.measure.style}")
    title = "Each pool's gain, over the checkpoints"
    return Sheet("pool-gains", title, rows, note, styles, results.definition)


def slope_table(results: Results, found: Gains) -> Sheet:
    rows = []
    for name, pairs in found.items():
        points = cv_and_gain(pairs)
        cvs = np.concatenate(points)[:, 0]
        rows.append(
            {
                "pool": name,
                "gain for each 0.1 of CV": statistics.slope([x * (10, 1) for x in points]),
                "lowest CV": float(cvs.min()),
                "highest CV": float(cvs.max()),
                "checkpoints": len(cvs),
                "seeds": len(points),
            }
        )
    note = (
        "The slope of a least-squares line through every checkpoint's CV and its pool's AUC minus "
        "that of `all`. The 95% interval is a jackknife's over seeds, and needs four of them."
    )
    styles = {"gain for each 0.1 of CV": "+.2f", "lowest CV": ".3f", "highest CV": ".3f"}
    return Sheet(
        "gain-by-cv", "Does a pool's gain grow with CV?", rows, note, styles, results.definition
    )
