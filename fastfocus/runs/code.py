"""Which code made a run's results, so that those of two versions are never taken for one another.

A record maps each part (the learner, a mixing rule, a pool, a user's task) to the hashes of the
versions that have worked on the run, oldest first. There is more than one only after `--resume`.
"""

from fastfocus.agents.registry import learner_code
from fastfocus.config.settings import Config
from fastfocus.config.variants import Mixing, Pool
from fastfocus.focus.pools import pool_code
from fastfocus.replay.mixing import RULES
from fastfocus.tasks.interface import Task

Code = dict[str, list[str]]
# The learner as it was while pretraining. A fork takes this from its parent.
PRETRAINED_BY = "pretraining"


def current(config: Config, task: Task) -> Code:
    """The record of a run that begins now."""
    learner = learner_code(config.agent.kind)
    parts = {PRETRAINED_BY: learner, "learner": learner}
    if (version := task.code()) is not None:
        parts["task"] = version
    for rule in (Mixing.parse(text).rule for text in config.mixing):
        parts[f"mixing rule {rule}"] = RULES[rule].code()
    for rule in (Pool.parse(text).rule for text in config.pools):
        parts[f"pool {rule}"] = pool_code(rule)
    return {part: [version] for part, version in parts.items()}


def pretrained_as(stored: Code, now: Code) -> Code:
    """The record `now`, for work that starts from the checkpoints of `stored`."""
    return now | {PRETRAINED_BY: stored[PRETRAINED_BY]}


def changed(stored: Code, now: Code) -> list[str]:
    """The parts that are not as they were when the run was last worked on."""
    return [part for part in now if part in stored and stored[part][-1] != now[part][-1]]


def continued(stored: Code, now: Code) -> Code:
    return stored | {part: [*stored[part], now[part][-1]] for part in changed(stored, now)}


def conflicts(one: Code, other: Code) -> list[str]:
    """The parts that two runs both use, in different versions."""
    return [part for part in one if part in other and one[part] != other[part]]


def in_words(parts: list[str]) -> str:
    names = dict.fromkeys("learner" if part == PRETRAINED_BY else part for part in parts)
    return f"the code of the {' and the '.join(names)}"
