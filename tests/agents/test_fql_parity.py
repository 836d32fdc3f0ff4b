"""ReBRAC's and FQL's losses and gradients, against numbers that FQL's repository computed."""

import flax.traverse_util
import jax
import numpy as np
import pytest

import fastfocus
from fastfocus.agents.fql import Draws
from fastfocus.agents.registry import make_learner
from tests.support import DATA

KEY, CONTEXT = jax.random.key(0), fastfocus.UpdateContext(False, 0, np.ones(2, bool))


@pytest.fixture(autouse=True)
def exactly():
    with jax.default_matmul_precision("highest"):
        yield


def recorded(name):
    tree = flax.traverse_util.unflatten_dict(dict(np.load(DATA / "fql" / f"{name}.npz")), sep="/")
    ones = np.ones_like(tree["batch"]["masks"])
    return tree, fastfocus.Batch(returns=ones, offline=ones, **tree["batch"])


def learner(kind, **agent):
    widths = {"actor_hidden": [16, 16], "critic_hidden": [16, 16], "discount": 0.99}
    return make_learner(fastfocus.load_config(kind, agent=widths | agent), 29, 8)


def ours(modules, name):
    """One of their networks, or its gradient, under our names."""
    module = modules[f"modules_{name}"]
    if "mean_net" in module:
        return {"params": module["actor_net"] | {"Dense_2": module["mean_net"]}}
    (layers,) = module.values()
    return {"params": layers}


def assert_gradients(mine, theirs):
    def close(a, b):
        np.testing.assert_allclose(a, b, rtol=0, atol=2e-5 * np.abs(b).max())

    jax.tree.map(close, mine, theirs)


def rebrac_case():
    theirs, batch = recorded("rebrac")
    parts = ("actor", "critic")
    state = fastfocus.LearnerState(
        *(
            {part: ours(theirs["params"], f"{kind}{part}") for part in parts}
            for kind in ("", "target_")
        )
    )
    rebrac = learner("rebrac", activation="gelu", actor_cloning=0.3, critic_cloning=0.2)
    return rebrac, state, batch, theirs


@pytest.mark.slow
def test_rebracs_critic():
    """That repository averages over the two heads, where CORL and we sum."""
    rebrac, state, batch, theirs = rebrac_case()
    (loss, metrics), gradient = jax.value_and_grad(rebrac.critic_loss, has_aux=True)(
        state.params["critic"], state, batch, CONTEXT, KEY, theirs["noise"]
    )
    assert loss / 2 == pytest.approx(theirs["info"]["critic_critic_loss"], abs=1e-4)
    assert metrics["q"] == pytest.approx(theirs["info"]["critic_q_mean"], abs=1e-4)
    assert_gradients(jax.tree.map(lambda x: x / 2, gradient), ours(theirs["grad"], "critic"))


@pytest.mark.slow
def test_rebracs_actor():
    rebrac, state, batch, theirs = rebrac_case()
    (loss, distance), gradient = jax.value_and_grad(rebrac.actor_loss, has_aux=True)(
        state.params["actor"], state, batch, CONTEXT
    )
    assert loss == pytest.approx(theirs["info"]["actor_total_loss"], abs=1e-4)
    assert distance == pytest.approx(theirs["info"]["actor_mse"], abs=1e-4)
    assert_gradients(gradient, ours(theirs["grad"], "actor"))


@pytest.mark.parametrize(("step", "weight"), [(0, 0.3), (250_000, 0.225), (900_000, 0.15)])
def test_rebrac_halves_its_cloning_while_fine_tuning(step, weight):
    rebrac, state, batch, theirs = rebrac_case()
    context = CONTEXT.replace(online=True, step=step)
    loss, _ = rebrac.actor_loss(state.params["actor"], state, batch, context)
    info = theirs["info"]
    assert loss == pytest.approx(info["actor_actor_loss"] + weight * info["actor_mse"], abs=1e-4)


@pytest.mark.slow
def test_rebracs_actor_and_targets_move_at_every_second_update():
    rebrac, _, batch, _ = rebrac_case()
    state, moved, update = rebrac.init(KEY), [], jax.jit(rebrac.update)
    for _ in range(4):
        before, (state, _) = state, update(KEY, state, batch, CONTEXT)
        parts = ((x.params["critic"], x.params["actor"], x.target) for x in (before, state))
        same = (
            jax.tree.all(jax.tree.map(np.array_equal, *pair)) for pair in zip(*parts, strict=True)
        )
        moved.append([not each for each in same])
    assert moved == [[True, True, True], [True, False, False]] * 2


@pytest.mark.slow
@pytest.mark.parametrize("value", ["mean", "min"])
def test_fql(value):
    theirs, batch = recorded(f"fql-{value}")
    names = {"flow": "actor_bc_flow", "policy": "actor_onestep_flow", "critic": "critic"}
    params = {part: ours(theirs["params"], name) for part, name in names.items()}
    fql = learner("fql", target_value=value)
    state = fastfocus.LearnerState(
        params, ours(theirs["params"], "target_critic"), fql.optimiser.init(params)
    )
    gradients, metrics = jax.grad(fql.loss, has_aux=True)(
        params, state, batch, CONTEXT, Draws(KEY, **theirs["draws"])
    )
    for mine, name in {
        "td_loss": "critic_critic_loss",
        "actor_loss": "actor_actor_loss",
        "flow_loss": "actor_bc_flow_loss",
        "distillation_loss": "actor_distill_loss",
    }.items():
        assert metrics[mine] == pytest.approx(theirs["info"][name], abs=1e-4)
    assert_gradients(gradients, {part: ours(theirs["grad"], name) for part, name in names.items()})
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=2e-6),
        fql.update(KEY, state, batch, CONTEXT)[0].target["params"],
        theirs["target_after"]["value_net"],
    )
