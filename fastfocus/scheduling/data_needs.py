"""Whether a job can learn from its data as it is asked to."""

from fastfocus.agents.registry import make_learner
from fastfocus.config.choices import Choices
from fastfocus.config.settings import Config
from fastfocus.datasets.dataset import Dataset
from fastfocus.errors import InputError


def require_order(config: Config, data: Dataset, pretrains: bool) -> None:
    """Refuses shuffled data if the job needs its returns or its next actions."""
    if config.task.reward_by_returns:
        data.require_order("task.reward_by_returns")
    learner = make_learner(config, data.observation_size, data.actions.shape[1])
    for column in learner.extra_columns(online=True) + learner.extra_columns(False) * pretrains:
        data.require_order(
            f"the learner '{config.agent.kind}', which needs {column.replace('_', ' ')}. "
            "Choose another --agent.kind, such as iql"
        )


def require_fit(config: Config, choices: Choices, data: Dataset, pretrains: bool) -> list[str]:
    """Refuses data that the job cannot learn from as asked. Returns warnings."""
    if data.obstacle:
        raise InputError(data.obstacle)
    require_order(config, data, pretrains and config.offline.steps > 0)
    if config.agent.n_step == 1 or data.disorder is None:
        return []
    if "agent.n_step" in choices.own:
        data.require_order("agent.n_step above 1")
    return ["The dataset's rows are not in order, so their targets are of one step."]
