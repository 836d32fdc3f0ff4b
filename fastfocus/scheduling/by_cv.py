"""`finetune --by-cv`: each seed's checkpoints of highest and lowest CV."""

import collections
import dataclasses
import math
from collections.abc import Sequence

from fastfocus.config.settings import Config
from fastfocus.errors import InputError
from fastfocus.runs.lane import Lane
from fastfocus.runs.snapshots import Snapshot, Source
from fastfocus.scheduling.audit import recorded


def _recorded_cvs(source: Source, config: Config) -> dict[Snapshot, float]:
    if source.run is None:
        raise InputError(
            f"{source.path} is from WSRL, which stores no audit for --by-cv to choose by. Run "
            "`audit` on it, and name the steps with --checkpoints."
        )
    if (own := source.run.config.focus.definition) != config.focus.definition:
        raise InputError(
            f"--by-cv chooses by the audit of {source.path}, whose definition is {own}. Leave out "
            "--focus.definition, or name the steps with --checkpoints."
        )
    audits = recorded(source.run.rows("audit"), source.snapshots)
    return {x: float(one.cv) for x, one in audits.items() if len(one.gap) == config.heads}


def chosen_by_cv(
    sources: Sequence[Source], candidates: Sequence[Snapshot], config: Config
) -> list[Lane]:
    """For `online_lanes`. A checkpoint that turned NaN has no CV, and is the last resort."""
    config.require_ensemble()
    cvs = {each: cv for source in sources for each, cv in _recorded_cvs(source, config).items()}
    by_lane: dict[Lane, dict[int, float]] = collections.defaultdict(dict)
    for each in candidates:
        if each not in cvs:
            raise InputError(
                f"Seed {each.lane.seed} has no audit at step {each.step} for --by-cv to choose by. "
                "Finish its run first, with `train --resume`."
            )
        by_lane[each.lane][each.step] = cvs[each]
    if len({each.step for each in candidates}) < 2:
        raise InputError("--by-cv needs two or more checkpoints to choose among, and there is one.")

    def step(end: str, own: dict[int, float]) -> int:
        sound = [step for step, cv in own.items() if math.isfinite(cv)] or [max(own)]
        return (max if end == "highest" else min)(sound, key=own.__getitem__)

    return [
        dataclasses.replace(lane, checkpoint=step(end, own), by_cv=end)
        for end in config.by_cv
        for lane, own in by_lane.items()
    ]
