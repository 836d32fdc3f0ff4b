"""The learner that a config asks for."""

from fastfocus.agents.iql import Iql
from fastfocus.agents.learner import Algorithm
from fastfocus.agents.networks import Networks
from fastfocus.agents.sac import Sac
from fastfocus.config.settings import Config


def make_algorithm(config: Config, observation_size: int, action_size: int) -> Algorithm:
    networks = Networks(config.agent, observation_size, action_size)
    return (
        Iql(networks)
        if config.agent.kind == "iql"
        else Sac(
            networks,
            config.online.actor_rows == "all",
            config.online.idle_ticks,
            config.online.penalty,
        )
    )
