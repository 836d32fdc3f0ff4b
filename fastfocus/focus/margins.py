"""How far apart an audit's scores are, beside the error that its calibration rows leave."""

import numpy as np

from fastfocus.focus.footprints import Audit


def margin_errors(sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each head, the standard error of the margin from its score to the next higher one.

    It is a jackknife's over the groups of `group_sums`. All heads see the same rows, so most of
    one score's error cancels in a margin. The top head has none, and gets NaN.
    """
    counts = (rows >= 0).sum(0)
    groups, errors = int(np.count_nonzero(counts)), np.full(sums.shape[1], np.nan)
    if groups > 1 and np.isfinite(sums).all():
        own = sums[..., :groups].astype(np.float64)
        without_one = (own.sum(-1, keepdims=True) - own) / (counts.sum() - counts[:groups])
        order = np.argsort(Audit.of(sums, rows).score, kind="stable")
        margins = np.diff(Audit(*without_one.swapaxes(1, 2)).score[:, order])
        errors[order[:-1]] = np.sqrt((groups - 1) * margins.var(0))
    return errors
