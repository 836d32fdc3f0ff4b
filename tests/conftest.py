import importlib.metadata
import os

import pytest

os.environ["JAX_PLATFORMS"] = os.environ.get("JAX_PLATFORMS", "cpu")
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")

# Most tests run a program for a few steps, so compiling is most of their time. This halves it.
QUICK_COMPILING = [
    "--xla_backend_optimization_level=0",
    "--xla_cpu_use_fusion_emitters=false",
    # No fused multiply-add. With it, those two flags make rounding depend on an array's length.
    "--xla_cpu_max_isa=AVX",
]
# XLA aborts on a flag that it does not know, so only the pinned version gets them.
if os.environ["JAX_PLATFORMS"] == "cpu" and importlib.metadata.version("jaxlib") == "0.10.2":
    os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILING))


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Nothing is read from or written to the user's own. Parallel workers share a cache."""
    from fastfocus.config.options import Options
    from fastfocus.lanes import devices
    from tests.support import DATA

    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["FASTFOCUS_CACHE"] = str(shared / "cache")
    os.environ["MINARI_DATASETS_PATH"] = str(DATA / "minari")
    for name in ("D4RL_DATASET_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        os.environ[name] = str(base / name)
    devices.prepare(Options())


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """A finished tiny run. Tests must not change it."""
    from tests.support import tiny

    return tiny(tmp_path_factory.mktemp("unbroken"))


@pytest.fixture
def copied(unbroken, tmp_path):
    """A copy of it to change."""
    import shutil

    import fastfocus

    return fastfocus.Run(shutil.copytree(unbroken.path, tmp_path / "copy"))


@pytest.fixture(scope="session")
def td3bc(tmp_path_factory):
    """The docs' learner, imported."""
    from tests.examples import imported

    return imported("own-learner.md", tmp_path_factory.mktemp("learner"))


@pytest.fixture(scope="session")
def point_mass(tmp_path_factory):
    """The docs' task, imported."""
    from tests.examples import imported

    return imported("own-task.md", tmp_path_factory.mktemp("task"))
