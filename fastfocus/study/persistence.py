"""Whether an audit's ranking survives further pretraining."""

from collections.abc import Callable, Iterator, Sequence

import jax

from fastfocus.agents.learner import Model
from fastfocus.config.settings import Config
from fastfocus.config.variants import Pool
from fastfocus.focus.footprints import Audit
from fastfocus.focus.pools import pool_mask
from fastfocus.loop.lanes import Layout
from fastfocus.runs import snapshots
from fastfocus.runs.lane import Lane
from fastfocus.runs.snapshots import Snapshot
from fastfocus.runs.tables import Row
from fastfocus.study.auditor import Auditor
from fastfocus.study.bench import size_of
from fastfocus.study.pretraining import OfflineProgram
from fastfocus.study.sizing import working_bytes

HORIZONS = (1, 10, 100, 1000)
_UPDATES_PER_CALL = 20


def _unchanged(old: Audit, new: Audit, config: Config) -> dict[str, int]:
    """A lane that has failed has no ranking, and so counts as changed."""
    same = {"same_top_head": old.top_head == new.top_head}
    for rule in ("low", "high"):
        before, after = (pool_mask(Pool(rule), each, config, (0,)) for each in (old, new))
        same[f"same_{rule}_pool"] = bool((before == after).all())
    return {name: int(value and new.top_head is not None) for name, value in same.items()}


def _audits(auditor: Auditor, layout: Layout, model: Model, lanes: int) -> dict[str, list[Audit]]:
    critics = {"online": model, "target": model.with_target_as_critic()}
    return {name: auditor.audit(layout, each, lanes) for name, each in critics.items()}


def measure(
    auditor: Auditor, saved: Sequence[Snapshot], show: Callable[[int], None]
) -> Iterator[tuple[Snapshot, Row]]:
    """Continues pretraining, on the draws that the run itself would have had."""
    bench, total = auditor.bench, 0
    lane_bytes = 3 * size_of(bench.template) + working_bytes(bench, Lane(0))
    for layout, wave in auditor.waves(saved, lane_bytes):
        program = OfflineProgram(bench, auditor.data, layout)
        learner = layout.put(snapshots.load(wave, bench.template))
        before = _audits(auditor, layout, learner.model, len(wave))
        seeds, done = [each.lane.seed for each in wave], 0
        for horizon in HORIZONS:
            while count := min(horizon - done, _UPDATES_PER_CALL):
                steps = [each.step + done for each in wave]
                learner, _ = jax.block_until_ready(program.updates(learner, seeds, steps, count))
                done += count
                show(total := total + count * len(wave))
            for critic, now in _audits(auditor, layout, learner.model, len(wave)).items():
                for each, old, new in zip(wave, before[critic], now, strict=True):
                    row = {"seed": each.lane.seed, "step": each.step, "critic": critic}
                    row |= {"updates": horizon} | _unchanged(old, new, bench.config)
                    yield each, row | {"definition": auditor.definition}
