"""Times the IQL, ReBRAC or FQL of FQL's repository, from a checkout of it that you supply."""

import dataclasses
import importlib
import sys
from pathlib import Path
from typing import Literal

import tyro
from measuring import Result, random_batch, show, steady_rate

import fastfocus

# Our preset for each of its learners. The peer is given that preset's sizes.
PRESETS = {"iql": "road", "rebrac": "rebrac", "fql": "fql"}


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Time one of its learners' updates, on a batch that is ready. It needs distrax installed."""

    # The folder that holds its main.py.
    checkout: Path
    learner: Literal["iql", "rebrac", "fql"] = "fql"
    # How long to measure for.
    seconds: float = 4.0
    # Print one line of JSON.
    json: bool = False


def measure(arguments: Arguments) -> Result:
    sys.path.insert(0, str(arguments.checkout))
    name, ours = arguments.learner, fastfocus.load_config(PRESETS[arguments.learner])
    settings, sizes = importlib.import_module(f"agents.{name}").get_config(), vars(ours.agent)
    settings.actor_hidden_dims = sizes["actor_hidden"]
    settings.value_hidden_dims = sizes["critic_hidden"]
    settings.layer_norm = sizes["layer_norm"]
    batch, updates = random_batch(ours.offline.batch_size, next_actions=(8,)), 0
    kind = importlib.import_module("agents").agents[name]
    agent = kind.create(0, batch["observations"], batch["actions"], settings)

    def advance(count: int) -> object:
        nonlocal agent, updates
        for _ in range(count):
            updates += 1
            delayed = (
                {"full_update": updates % settings.actor_freq == 0} if name == "rebrac" else {}
            )
            agent, _ = agent.update(batch, **delayed)
        return agent.network.params

    return {"lane_steps_per_second": steady_rate(advance, arguments.seconds)["steps_per_second"]}


if __name__ == "__main__":
    given = tyro.cli(Arguments)
    show(measure(given), given.json)
