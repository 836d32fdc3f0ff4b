"""Times WSRL's own learner, from a checkout of it that you supply."""

import dataclasses
import importlib
import sys
from pathlib import Path
from typing import Literal

import jax
import tyro
from measuring import Result, random_batch, show, steady_rate


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Time WSRL's Cal-QL + REDQ at the paper's size. It needs distrax and overrides installed."""

    # The folder that holds WSRL's finetune.py.
    checkout: Path
    # Online steps are the learner's alone.
    phase: Literal["offline", "online"] = "offline"
    # How long to measure for.
    seconds: float = 4.0
    # Print one line of JSON.
    json: bool = False


def measure(arguments: Arguments) -> Result:
    sys.path.insert(0, str(arguments.checkout))
    vars(jax)["tree_map"] = jax.tree.map  # WSRL predates its removal.
    online = arguments.phase == "online"
    settings = (
        importlib.import_module("experiments.configs.train_config")
        .get_config("antmaze_wsrl" if online else "antmaze_cql")
        .agent_kwargs
    )
    settings.update({"critic_ensemble_size": 10, "critic_subsample_size": 2})
    for network in (settings.critic_network_kwargs, settings.policy_network_kwargs):
        network.use_layer_norm = True
    batch = random_batch(1024 if online else 256, mc_returns=())
    kind = importlib.import_module("wsrl.agents").agents["sac" if online else "calql"]
    agent = kind.create(
        jax.random.PRNGKey(0), batch["observations"], batch["actions"], encoder_def=None, **settings
    )

    def advance(count: int) -> object:
        nonlocal agent
        for _ in range(count):
            agent, _ = agent.update_high_utd(batch, utd_ratio=4) if online else agent.update(batch)
        return agent.state.params

    return {"lane_steps_per_second": steady_rate(advance, arguments.seconds)["steps_per_second"]}


if __name__ == "__main__":
    given = tyro.cli(Arguments)
    show(measure(given), given.json)
