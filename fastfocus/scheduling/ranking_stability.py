"""Whether an audit's ranking survives further pretraining: `audit --persistence`."""

from collections.abc import Callable, Iterator, Sequence

import jax

from fastfocus.agents.model import Model
from fastfocus.config.settings import Config
from fastfocus.config.variants import Pool
from fastfocus.focus.footprints import Audit
from fastfocus.focus.pools import pool_mask
from fastfocus.lanes.layout import Layout
from fastfocus.runs.lane import Lane
from fastfocus.runs.snapshots import Snapshot
from fastfocus.runs.tables import Row
from fastfocus.scheduling.audit import Auditor
from fastfocus.scheduling.offline import OfflinePhase, OfflineState
from fastfocus.scheduling.sizing import working_bytes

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
    critics = {"online": False, "target": True}
    return {name: auditor.audit(layout, model, lanes, target) for name, target in critics.items()}


def measure(
    auditor: Auditor, saved: Sequence[Snapshot], show: Callable[[int], None]
) -> Iterator[tuple[Snapshot, Row]]:
    """Continues pretraining, on the draws that the run itself would have had."""
    job, total = auditor.job, 0
    needed = max(auditor.working_bytes, working_bytes(job, Lane(0)))
    for layout, wave, model in job.restored(saved, needed, whole=True):
        phase, done = OfflinePhase(job, layout, [each.lane for each in wave]), 0
        before = _audits(auditor, layout, model, len(wave))
        for horizon in HORIZONS:
            while count := min(horizon - done, _UPDATES_PER_CALL):
                steps = [each.step + done for each in wave]
                state, _ = phase.advance(OfflineState(model.state), steps, count)
                model = model.replace(state=jax.block_until_ready(state.learner))
                done += count
                show(total := total + count * len(wave))
            for critic, now in _audits(auditor, layout, model, len(wave)).items():
                for each, old, new in zip(wave, before[critic], now, strict=True):
                    row = {"seed": each.lane.seed, "step": each.step, "critic": critic}
                    row |= {"updates": horizon} | _unchanged(old, new, job.config)
                    yield (
                        each,
                        row
                        | {
                            "definition": auditor.definition,
                            "offline_sweep": each.lane.offline_sweep,
                        },
                    )
