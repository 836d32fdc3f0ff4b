"""The learner that a config asks for."""

from fastfocus.agents.iql import Iql
from fastfocus.agents.learner import Algorithm
from fastfocus.agents.networks import Networks
from fastfocus.agents.sac import Sac
from fastfocus.config.settings import Config


def learner_class(config: Config) -> type[Iql] | type[Sac]:
    return Iql if config.agent.kind == "iql" else Sac


def make_algorithm(config: Config, observation_size: int, action_size: int) -> Algorithm:
    networks, online = Networks(config.agent, observation_size, action_size), config.online
    if learner_class(config) is Iql:
        return Iql(networks)
    on_all_rows = online.actor_rows == "all"
    return Sac(networks, on_all_rows, online.idle_ticks, online.penalty, online.target_samples)
