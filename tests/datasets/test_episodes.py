"""Where episodes end, in every form that a file can have."""

import h5py
import numpy as np
import pytest

import fastfocus
from tests.support import SAMPLE, minari_dataset, sample_columns, tiny, write_hdf5

UMAZE, HOPPER = "antmaze-umaze", "Hopper-v5"


def random_episodes(seed):
    """Each has one more observation than steps, and ends in a terminal or is cut off."""
    random = np.random.default_rng(seed)
    return [
        {
            "observations": random.normal(size=(steps + 1, 11)).astype("f").astype(float),
            "actions": random.uniform(-1, 1, (steps, 3)).astype("f"),
            "rewards": random.normal(size=steps).astype("f"),
            "terminals": (np.arange(steps) == steps - 1) & (random.random() < 0.5),
        }
        for steps in [9, *random.integers(1, 12, random.integers(0, 8))]
    ]


def joined(rows):
    return {key: np.concatenate([each[key] for each in rows]) for key in rows[0]}


def paired(episodes):
    """With true next observations. `timeouts` marks every episode's end."""
    return joined(
        [
            each
            | {
                "observations": each["observations"][:-1],
                "next_observations": each["observations"][1:],
            }
            | {"timeouts": np.arange(len(each["rewards"]))[::-1] == 0}
            for each in episodes
        ]
    )


def as_d4rl(episodes):
    """No next observations. An episode that is cut off has one more row, which is the time-out."""

    def rows(each):
        steps, more = len(each["rewards"]), int(not each["terminals"][-1])
        padded = {
            key: np.concatenate([x, np.zeros_like(x[:1])])[: steps + more]
            for key, x in each.items()
        }
        return padded | {"timeouts": np.arange(steps + more) == steps}

    return joined(list(map(rows, episodes)))


def without(columns, *keys):
    return {key: column for key, column in columns.items() if key not in keys}


def shifted(columns):
    return columns | {"next_observations": np.roll(columns["observations"], -1, 0)}


def only_cut_off(c):
    return c | {"timeouts": c["timeouts"] & ~c["terminals"]}


FORMS = {
    "both flags": paired,
    "one flag": lambda e: only_cut_off(paired(e)),
    "no time-outs": lambda e: without(paired(e), "timeouts"),
    "time-outs of zeros": lambda e: (c := paired(e)) | {"timeouts": 0 * c["timeouts"]},
    "dones": lambda e: without(c := paired(e), "terminals", "timeouts") | {"dones": c["terminals"]},
    "masks": lambda e: (
        without(c := paired(e), "terminals", "timeouts")
        | {"masks": 1.0 - c["terminals"], "dones_float": 1.0 * c["timeouts"]}
    ),
    "Gymnasium's names": lambda e: (
        without(c := only_cut_off(paired(e)), "terminals", "timeouts")
        | {"terminations": c["terminals"], "truncations": c["timeouts"]}
    ),
    "D4RL": as_d4rl,
    "D4RL, shifted": lambda e: shifted(as_d4rl(e)),
    "D4RL, both flags": lambda e: (c := as_d4rl(e)) | {"timeouts": c["timeouts"] | c["terminals"]},
}


def assert_holds(data, episodes):
    expected, returns = paired(episodes), []
    for each in episodes:
        rewards = each["rewards"].astype(float)
        returns += [
            rewards[at:] @ 0.9 ** np.arange(len(rewards) - at) for at in range(len(rewards))
        ]
    for key in ("observations", "actions", "rewards"):
        np.testing.assert_array_equal(getattr(data, key), expected[key])
    goes_on = ~expected["terminals"]
    np.testing.assert_array_equal(data.masks, goes_on)
    np.testing.assert_array_equal(
        data.next_observations[goes_on], expected["next_observations"][goes_on]
    )
    np.testing.assert_array_equal(data.last, expected["timeouts"])
    np.testing.assert_allclose(data.returns(discount=0.9), returns, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_any_episodes_in_any_form_give_the_same_rows_and_returns(seed, tmp_path):
    episodes = random_episodes(seed)
    for form in FORMS.values():
        np.savez("a.npz", **form(episodes))
        for path in ("a.npz", write_hdf5("a.hdf5", form(episodes))):
            assert_holds(fastfocus.load_dataset(path, HOPPER), episodes)
    storage = ("hdf5", "arrow", "parquet")[seed % 3]
    assert_holds(
        fastfocus.load_dataset(minari_dataset(tmp_path, episodes, HOPPER, data_format=storage)),
        episodes,
    )


def test_dones_that_include_time_outs():
    episodes = [*random_episodes(1), *random_episodes(2)]
    columns = only_cut_off(paired(episodes))
    assert columns["terminals"].any() and columns["timeouts"].any()
    np.savez(
        "a.npz", **without(columns, "terminals"), dones=columns["terminals"] | columns["timeouts"]
    )
    assert_holds(fastfocus.load_dataset("a.npz", HOPPER), episodes)
    np.savez("b.npz", **without(columns, "terminals"), dones=columns["timeouts"])
    with pytest.raises(fastfocus.InputError, match="'dones' equals 'timeouts'"):
        fastfocus.load_dataset("b.npz", HOPPER)


def test_a_done_at_the_time_limit_is_a_time_out():
    path = np.random.default_rng(0).normal(size=(2, 1001, 11))
    rows = {"observations": path[:, :-1], "next_observations": path[:, 1:]}
    rows = {key: x.reshape(-1, 11)[:1500] for key, x in rows.items()}
    dones = np.isin(np.arange(1500), (999, 1499))
    np.savez("a.npz", **rows, actions=np.zeros((1500, 3)), rewards=np.ones(1500), dones=dones)
    data = fastfocus.load_dataset("a.npz", HOPPER)
    assert (np.flatnonzero(data.masks == 0).tolist(), data.episode_returns().tolist()) == (
        [1499],
        [1000, 500],
    )


@pytest.mark.parametrize("form", ["both flags", "D4RL"])
def test_inverted_terminals(form):
    columns = FORMS[form](random_episodes(0)[:1] * 3)
    np.savez("a.npz", **columns | {"terminals": ~columns["terminals"]})
    with pytest.raises(fastfocus.InputError, match=r"first at row 0.*inverted"):
        fastfocus.load_dataset("a.npz", HOPPER)


@pytest.fixture(scope="module")
def clean():
    return fastfocus.load_dataset(SAMPLE, UMAZE)


def as_qlearning_dataset():
    columns = shifted(sample_columns())
    return {key: x[~columns["timeouts"]] for key, x in without(columns, "timeouts").items()}


@pytest.mark.parametrize("flag", ["terminals", "dones"])
def test_what_d4rls_own_loader_returns(clean, flag):
    columns = as_qlearning_dataset()
    np.savez("a.npz", **{flag: columns.pop("terminals")}, **columns)
    assert fastfocus.load_dataset("a.npz", UMAZE).fingerprint() == clean.fingerprint()


@pytest.mark.slow
@pytest.mark.parametrize("both_flags", [False, True])
@pytest.mark.parametrize("following", [None, "true", "shifted"])
def test_a_maze_cut_at_each_first_success(clean, both_flags, following):
    columns = shifted(sample_columns())
    earlier = np.cumsum(columns["rewards"].reshape(10, 700), 1).ravel() - columns["rewards"]
    columns = {key: x[earlier == 0] for key, x in columns.items()}
    columns["timeouts"] |= columns["terminals"] & both_flags
    forms = {
        None: without(columns, "next_observations"),
        "true": columns,
        "shifted": shifted(columns),
    }
    np.savez("a.npz", **forms[following])
    data, kept = (
        fastfocus.load_dataset("a.npz", UMAZE),
        (earlier == 0)[~sample_columns()["timeouts"]],
    )
    np.testing.assert_array_equal(data.observations, clean.observations[kept])
    np.testing.assert_allclose(data.returns(), clean.returns()[kept])
    np.testing.assert_array_equal(data.episode_returns(), clean.episode_returns() > 0)


ORDERS = {
    "shuffled": np.random.default_rng(0).permutation(6990),
    "thinned": np.arange(0, 6990, 2),
    "in shuffled blocks": np.random.default_rng(0)
    .permutation(np.arange(6990).reshape(-1, 30))
    .ravel(),
}


@pytest.mark.slow
@pytest.mark.parametrize("order", ORDERS)
def test_rows_out_of_order_are_refused_wherever_returns_are_needed(order):
    columns = {key: x[ORDERS[order]] for key, x in as_qlearning_dataset().items()}
    np.savez("a.npz", **columns, timeouts=0 * columns["terminals"])
    data = fastfocus.load_dataset("a.npz", UMAZE)
    assert (
        len(data) == len(ORDERS[order])
        and not fastfocus.inspect_dataset("a.npz", UMAZE).episode_returns.size
    )
    iql, plan = {"agent.kind": "iql"}, {"dataset": "a.npz", "dry_run": True, "quiet": True}
    for needs_them in (
        data.returns,
        data.episode_returns,
        lambda: fastfocus.train_run(**plan),
        lambda: fastfocus.train_run(**plan, **iql, task={"reward_by_returns": True}),
        lambda: fastfocus.train_run(**plan, **iql, agent={"n_step": 3}),
    ):
        with pytest.raises(fastfocus.InputError, match=r"shuffled or thinned out: row \d"):
            needs_them()
    fastfocus.train_run(**plan, **iql)


def test_a_file_that_this_process_holds_open(clean):
    for mode in ("w", "r", "r+"):
        with h5py.File("a.hdf5", mode) as file:
            file.update(sample_columns() if mode == "w" else {})
            assert fastfocus.load_dataset("a.hdf5", UMAZE).fingerprint() == clean.fingerprint()
            assert len(file["rewards"]) == 7000


def test_another_form_of_a_runs_data_is_the_same_data(unbroken):
    np.savez("a.npz", **as_qlearning_dataset())
    assert tiny(unbroken.path, dataset="a.npz", dry_run=True).manifest.finished


def test_a_locomotion_files_name_tells_robots_of_one_size_apart():
    rows = {"observations": np.zeros((9, 17)), "actions": np.zeros((9, 6))}
    path = write_hdf5(
        "walker2d_medium-v2.hdf5",
        rows | dict.fromkeys(("rewards", "terminals", "timeouts"), np.zeros(9)),
    )
    assert fastfocus.load_dataset(path).task.name == "walker2d-medium"
    with pytest.raises(fastfocus.InputError, match="is named for walker2d-medium"):
        fastfocus.load_dataset(path, "halfcheetah-medium-v2")
