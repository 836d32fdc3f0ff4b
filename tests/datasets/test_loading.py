import json
import os
import shutil

import h5py
import minari
import numpy as np
import pytest

import fastfocus
from fastfocus.datasets import d4rl
from fastfocus.files import file_hash
from fastfocus.tasks.antmaze.checks import STEP_SCALE
from tests.support import DATA, SAMPLE, sample_columns, write_hdf5

UMAZE = "antmaze-umaze"


@pytest.fixture(scope="module")
def clean():
    return fastfocus.load_dataset(SAMPLE, UMAZE)


def test_the_sample(clean):
    assert (len(clean), clean.rewards.sum(), len(clean.episode_returns())) == (6990, 532, 10)
    np.testing.assert_array_equal(clean.masks, 1 - clean.rewards)
    returns, first = clean.returns(), clean.rewards.argmax()
    np.testing.assert_allclose(
        returns[first - 100 : first + 1], -500 + 505 * 0.99 ** np.arange(100, -1, -1)
    )
    failed = np.repeat(clean.episode_returns() == 0, 699)
    assert failed.any()
    np.testing.assert_allclose(returns[failed], -500)


def flags_as(kind):
    return lambda c: c | {key: c[key].astype(kind) for key in ("terminals", "timeouts")}


FORMS = {
    "float64": lambda c: {key: column.astype(float) for key, column in c.items()},
    "big-endian": lambda c: {key: column.astype(">f4") for key, column in c.items()},
    "integer flags": flags_as(np.int64),
    "half flags": flags_as(np.float16),
    "columns": lambda c: {key: column.reshape(7000, -1) for key, column in c.items()},
    "next": lambda c: c | {"next_observations": np.roll(c["observations"], -1, 0)},
    "dones": lambda c: {key.replace("terminals", "dones"): column for key, column in c.items()},
    "no last time-out": lambda c: c | {"timeouts": c["timeouts"] & (np.arange(7000) < 6999)},
}
WRITERS = {
    "hdf5": write_hdf5,
    "h5": lambda path, columns: write_hdf5(path, columns, compression="gzip"),
    "npz": lambda path, columns: np.savez_compressed(path, infos=np.array([{}]), **columns),
}


@pytest.mark.slow
@pytest.mark.parametrize(("form", "suffix"), list(zip(FORMS, [*WRITERS] * 3, strict=False)))
def test_every_form_gives_the_same_transitions(clean, tmp_path, form, suffix):
    path = tmp_path / f"données d'été.{suffix}"
    WRITERS[suffix](path, FORMS[form](sample_columns()))
    data = fastfocus.load_dataset(path, UMAZE)
    assert data.fingerprint() == clean.fingerprint()
    np.testing.assert_array_equal(data.returns(), clean.returns())


def test_half_precision_and_another_mujoco_pass(tmp_path):
    columns = sample_columns()
    noise = np.random.default_rng(0).normal(size=(7000, 29)) * STEP_SCALE * 0.21
    columns["next_observations"] = (np.roll(columns["observations"], -1, 0) + noise).astype(
        np.float16
    )
    columns["observations"] = columns["observations"].astype(np.float16)
    inspection = fastfocus.inspect_dataset(
        write_hdf5(tmp_path / "a.hdf5", columns), UMAZE, quiet=True
    )
    assert np.median(inspection.one_step_errors) > 0.2


def moved(columns, place):
    observations = columns["observations"].copy()
    observations[:, :2] = place(observations[:, :2])
    return columns | {"observations": observations}


FAULTS = {
    "out of step": lambda c: c | {"timeouts": np.roll(c["timeouts"], 1)},
    "y is negated": lambda c: moved(c, lambda xy: xy * [1, -1]),
    "swapped": lambda c: moved(c, lambda xy: xy[:, ::-1]),
    "mirrored one": lambda c: moved(c, lambda xy: [0, 8] + xy * [1, -1]),
    "another origin": lambda c: moved(c, lambda xy: xy - 4),
    "another robot, such as": lambda c: c | {"actions": np.roll(c["actions"], 2, 1)},
    "27 numbers.*another robot": lambda c: c | {"observations": c["observations"][:, 2:]},
    "'terminals' is inverted .first at row 0": lambda c: c | {"terminals": ~c["terminals"]},
    "differs from 'rewards' .first at row 703": lambda c: (
        c | {"terminals": c["terminals"] | (np.arange(7000) == 703)}
    ),
    "actions run from -30 to 30.*first at row 0": lambda c: c | {"actions": 30 * c["actions"]},
    "one row late .first at row": lambda c: c | {"actions": np.roll(c["actions"], 1, 0)},
    "one row early .first at row": lambda c: c | {"actions": np.roll(c["actions"], -1, 0)},
    "actions are scaled": lambda c: c | {"actions": c["actions"] / 30},
    "no rewarded row": lambda c: c | {"rewards": 0 * c["rewards"]},
    "already shifted": lambda c: c | {"rewards": c["rewards"] - 1},
    "no row is terminal": lambda c: c | {"terminals": c["terminals"] & False},
    "'actions' holds NaN.*row 5": lambda c: (
        c | {"actions": np.where(np.arange(7000)[:, None] == 5, np.nan, c["actions"])}
    ),
    "missing the key 'timeouts'": lambda c: {key: c[key] for key in c if key != "timeouts"},
    "unequal length.*actions 6,999": lambda c: c | {"actions": c["actions"][1:]},
    "only 0 and 1": lambda c: c | {"timeouts": c["timeouts"] * 0.5},
    "has shape": lambda c: c | {"rewards": c["actions"]},
    "no transitions": lambda c: {key: c[key][:0] for key in c},
    "not an array of numbers": lambda c: c | {"rewards": np.array([b"x"] * 7000)},
}


@pytest.mark.parametrize("cause", FAULTS)
def test_bad_data_names_its_cause(tmp_path, cause):
    path = write_hdf5(tmp_path / "a.hdf5", FAULTS[cause](sample_columns()))
    with pytest.raises(fastfocus.InputError, match=cause):
        fastfocus.load_dataset(path, UMAZE)


@pytest.mark.parametrize("task", ["antmaze-medium-play", "antmaze-large-diverse"])
def test_data_of_another_maze(task):
    with pytest.raises(fastfocus.InputError, match="another maze"):
        fastfocus.load_dataset(SAMPLE, task)


@pytest.mark.parametrize("suffix", ["hdf5", "npz"])
@pytest.mark.parametrize(("share", "cause"), [(0, "empty"), (0.001, "cut off"), (0.7, "cut off")])
def test_cut_files(tmp_path, suffix, share, cause):
    path = tmp_path / f"a.{suffix}"
    WRITERS[suffix](path, sample_columns())
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(fastfocus.InputError, match=cause):
        fastfocus.load_dataset(path, UMAZE)


def test_a_file_too_large_for_memory_is_refused_from_its_shapes(tmp_path):
    with h5py.File(tmp_path / "huge.hdf5", "w") as file:
        for key, column in sample_columns().items():
            file.create_dataset(key, (10**11, *column.shape[1:]), column.dtype, chunks=True)
    with pytest.raises(fastfocus.InputError, match="needs about"):
        fastfocus.load_dataset("huge.hdf5", UMAZE)


class LeavesAMark:
    def __reduce__(self):
        return os.mkdir, ("mark",)


def test_nothing_is_unpickled(tmp_path):
    np.savez("a.npz", **sample_columns() | {"rewards": np.array([LeavesAMark()])})
    with pytest.raises(fastfocus.InputError, match="not an array of numbers"):
        fastfocus.load_dataset("a.npz", UMAZE)
    assert not (tmp_path / "mark").exists()


def test_a_published_file_is_found_and_names_its_task(tmp_path, monkeypatch):
    """The sample stands in for a published file, which is too large to keep."""
    assert len(d4rl._published()) == 6
    entry = {
        "task": "antmaze-umaze-diverse-v2",
        "bytes": SAMPLE.stat().st_size,
        "sha256": file_hash(SAMPLE),
        "file": "Ant.hdf5",
    }
    monkeypatch.setattr(d4rl, "_published", lambda: [entry])
    hashed = []
    monkeypatch.setattr(d4rl, "file_hash", lambda path: hashed.append(path) or file_hash(path))
    monkeypatch.setenv("D4RL_DATASET_DIR", str(tmp_path / "usual"))
    (tmp_path / "usual").mkdir()
    shutil.copy(SAMPLE, tmp_path / "usual" / "Ant.hdf5")
    for given in [(SAMPLE,), ("d4rl", "antmaze-umaze-diverse"), ("Ant.hdf5",), (entry["task"],)]:
        data = fastfocus.load_dataset(*given)
        assert (data.task.name, data.origin) == ("antmaze-umaze-diverse", "D4RL")
    assert len(hashed) == 2  # Once for each of the two files.
    with pytest.raises(fastfocus.InputError, match="is D4RL's antmaze-umaze-diverse-v2"):
        fastfocus.load_dataset(SAMPLE, UMAZE)


@pytest.mark.parametrize(
    ("name", "rows", "width"), [("hopper-v0", 348, 11), ("antmaze-umaze-v0", 720, 31)]
)
def test_minari(name, rows, width):
    import gymnasium

    data, theirs = (
        fastfocus.load_dataset(f"minari:sample/{name}"),
        minari.load_dataset(f"sample/{name}"),
    )
    assert (data.observations.shape, data.last.sum()) == ((rows, width), 12)
    np.testing.assert_allclose(
        data.episode_returns(), [each.rewards.sum() for each in theirs], rtol=1e-5
    )
    seen = theirs[0].observations
    second = {key: value[1] for key, value in seen.items()} if isinstance(seen, dict) else seen[1]
    flat = gymnasium.spaces.flatten(theirs.observation_space, second)
    np.testing.assert_array_equal(data.next_observations[0], flat.astype(np.float32))
    assert bool(data.warnings) == (width == 31)


def test_minaris_ant_is_refused_in_our_mazes():
    with pytest.raises(fastfocus.InputError, match="another robot"):
        fastfocus.load_dataset("minari:sample/antmaze-umaze-v0", UMAZE)


@pytest.mark.parametrize(
    ("change", "dropped", "cause"),
    [
        ({"entry_point": "marker:Env"}, None, None),
        (
            {"additional_wrappers": [{"name": "W", "entry_point": "marker:W", "kwargs": {}}]},
            None,
            None,
        ),
        ({"id": "marker:Hopper-v5"}, None, "Unknown Gymnasium environment"),
        ({"entry_point": "marker:Env"}, "action_space", "lacks a key"),
        ({"kwargs": {"xml_file": "./other.xml"}}, None, "names a file"),
    ],
)
def test_nothing_that_minari_metadata_names_is_run(tmp_path, monkeypatch, change, dropped, cause):
    (tmp_path / "marker.py").write_text("open('mark', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    folder = shutil.copytree(DATA / "minari" / "sample" / "hopper-v0", tmp_path / "set")
    metadata = json.loads((folder / "data" / "metadata.json").read_text())
    metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | change)
    metadata.pop(dropped, None)
    (folder / "data" / "metadata.json").write_text(json.dumps(metadata))
    if cause:
        with pytest.raises(fastfocus.InputError, match=cause):
            fastfocus.load_dataset(folder)
    else:
        assert len(fastfocus.load_dataset(folder)) == 348
    assert not (tmp_path / "mark").exists()
