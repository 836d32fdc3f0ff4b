"""n-step rows against a plain loop."""

import jax
import numpy as np
import pytest

import fastfocus
from fastfocus.replay.buffer import BatchForm, Buffer, from_both
from fastfocus.scheduling.job import Job
from fastfocus.transitions import Batch
from tests.support import SAMPLE, sample_columns

DISCOUNT = 0.9


def random_episodes(random, count):
    """One environment's rows, as dicts. A terminal may or may not be followed by a reset."""
    return [
        {
            "observations": random.normal(size=2),
            "actions": random.normal(size=1),
            "next_observations": random.normal(size=2),
            "rewards": random.normal(),
            "masks": float(random.random() > 0.1),
            "returns": random.normal(),
            "offline": 0.0,
            "last": random.random() < 0.1,
        }
        for _ in range(count)
    ]


def packed(row):
    return np.hstack([value for key, value in row.items() if key != "last"])


def plain_loop(rows, start, steps):
    total = 0
    for taken, row in enumerate(rows[start : start + steps]):
        total += DISCOUNT**taken * row["rewards"]
        if row["last"] or row["masks"] == 0:
            break
    joined = {"next_observations": row["next_observations"], "rewards": total}
    return packed(rows[start] | joined | {"masks": DISCOUNT**taken * row["masks"]})


def written(trajectories, capacity):
    """A row from each environment in turn, into a buffer whose unwritten rows are NaN."""
    envs = len(trajectories)
    buffer = Buffer.empty(capacity, 9, envs)
    buffer = buffer.replace(rows=buffer.rows + np.nan)
    add = jax.jit(Buffer.add)
    for tick in range(len(trajectories[0])):
        wanted = np.array([tick < len(own) for own in trajectories])
        rows = [own[min(tick, len(own) - 1)] for own in trajectories]
        last = np.array([row["last"] for row in rows])
        buffer = add(buffer, np.float32(list(map(packed, rows))), last, wanted)
    return buffer


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_offline_and_online_rows_equal_a_plain_loop(seed):
    random, envs, steps = np.random.default_rng(seed), 1 + seed % 4, (1, 2, 5, 40)[seed // 3]
    size = random.integers(envs, 100)  # The last tick may be incomplete.
    offline = random_episodes(random, 60)
    online = [random_episodes(random, len(range(env, size, envs))) for env in range(envs)]
    buffers = written([offline], 60), written(online, 100)
    ours = jax.jit(from_both, static_argnums=3)(
        *buffers, np.arange(60 + size), BatchForm(2, steps, DISCOUNT)
    )
    expected = [plain_loop(offline, row, steps) for row in range(60)]
    expected += [plain_loop(online[row % envs], row // envs, steps) for row in range(size)]
    np.testing.assert_allclose(ours.pack(), expected, rtol=0, atol=1e-5)


def on_device(path):
    data = fastfocus.load_dataset(path, "antmaze-umaze")
    job = Job(fastfocus.load_config("paper", physics="mujoco"), data.task)
    return job.use(data).rows.on(job.layout(1))


@pytest.mark.slow
def test_a_files_rows_stop_at_its_time_outs_and_terminals():
    columns, expected = sample_columns(), []
    for start in np.flatnonzero(~columns["timeouts"].astype(bool)):
        end = start + 1
        while end - start < 10 and not (columns["terminals"][end - 1] or columns["timeouts"][end]):
            end += 1
        rewards = (10 * columns["rewards"][start:end] - 5) @ DISCOUNT ** np.arange(end - start)
        expected.append([*columns["observations"][end], rewards])
    batch = on_device(SAMPLE).batch(np.arange(6990), BatchForm(29, 10, DISCOUNT))
    np.testing.assert_allclose(np.c_[batch.next_observations, batch.rewards], expected, atol=1e-4)


def test_rows_that_do_not_follow_one_another_are_not_joined():
    columns = sample_columns()
    columns["next_observations"] = np.roll(columns["observations"], -1, axis=0)
    kept = np.flatnonzero(columns["timeouts"] == 0)[::-1]
    np.savez("backwards.npz", **{key: column[kept] for key, column in columns.items()})
    dataset = on_device("backwards.npz")
    joined = dataset.batch(np.arange(len(dataset.rows)), BatchForm(29, 10, DISCOUNT))
    np.testing.assert_array_equal(joined.pack(), Batch.unpack(dataset.rows, 29).pack())


@pytest.mark.parametrize("steps", [1, 3])
def test_next_actions_follow_each_environments_own_trajectory(steps):
    """Two environments write in turn. An action is its row's number, and row 3 ends an episode."""
    rows = np.zeros((8, 7), np.float32)
    rows[:, 1], rows[:, -3] = np.arange(8), 1
    buffer = Buffer.empty(10, 7, envs=2).add(rows, np.arange(8) == 3)
    batch = from_both(buffer, buffer, np.arange(10, 18), BatchForm(1, steps, 1, next_actions=True))
    expected = {1: [2, 3, 4, 3, 6, 7, 6, 7], 3: [6, 3, 6, 3, 6, 7, 6, 7]}
    assert batch.next_actions[:, 0].tolist() == expected[steps]
