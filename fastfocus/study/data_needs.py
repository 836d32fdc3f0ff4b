"""Whether a job can learn from its data as it is asked to."""

from fastfocus.config.choices import Choices
from fastfocus.config.settings import Config
from fastfocus.datasets.dataset import Dataset
from fastfocus.errors import InputError


def require_returns(config: Config, data: Dataset, pretrains: bool) -> None:
    """Refuses data whose returns the job needs and cannot have."""
    if config.task.reward_by_returns:
        data.require_order("task.reward_by_returns")
    if config.agent.kind == "calql" and (pretrains or config.online.penalty):
        data.require_order("Cal-QL, which needs returns. Another --agent.kind does not")


def require_fit(config: Config, choices: Choices, data: Dataset, pretrains: bool) -> list[str]:
    """Refuses data that the job cannot learn from as asked. Returns warnings."""
    if data.obstacle:
        raise InputError(data.obstacle)
    require_returns(config, data, pretrains and config.offline.steps > 0)
    if config.agent.n_step == 1 or data.disorder is None:
        return []
    if "agent.n_step" in choices.own:
        data.require_order("agent.n_step above 1")
    return ["The dataset's rows are not in order, so their targets are of one step."]
