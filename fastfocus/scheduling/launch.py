"""Takes a job from its settings to a finished run folder."""

import contextlib
import dataclasses
import importlib.metadata
import platform
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax

from fastfocus import blocks
from fastfocus.agents.model import Knobs, Model
from fastfocus.agents.registry import is_built_in
from fastfocus.agents.trial import try_learner
from fastfocus.config.loading import override
from fastfocus.datasets.dataset import Dataset
from fastfocus.datasets.loading import Arrays, save_arrays
from fastfocus.errors import InputError
from fastfocus.files import replacing
from fastfocus.lanes import devices
from fastfocus.lanes.processes import barrier, is_leader, on_leader
from fastfocus.reporting.preamble import departures, preamble
from fastfocus.runs import checkpoints, compatibility, trackers
from fastfocus.runs.compatibility import Request
from fastfocus.runs.folder import (
    CURVES,
    DEPARTURES,
    GIVEN_DATA,
    LearnerRecord,
    Manifest,
    Run,
    lengths,
)
from fastfocus.runs.lane import Lane
from fastfocus.runs.tables import COLUMNS
from fastfocus.scheduling.cautions import cautions
from fastfocus.scheduling.generating import data_in_folder
from fastfocus.scheduling.job import Controls, Job, automatic
from fastfocus.scheduling.plan import Plan, make_plan

_LIBRARIES = ("fastfocus", "jax", "jaxlib", "flax", "optax", "mujoco", "orbax-checkpoint", "numpy")


@dataclasses.dataclass(frozen=True)
class Work:
    """What a command has worked out before the run folder is chosen."""

    request: Request
    # None if it is to be generated.
    data: Dataset | None
    lanes: Sequence[Lane]
    # The parent folder and the start of the name, for when no folder was asked for.
    default_place: tuple[Path, str]
    stages: Callable[[Job, Plan], None]
    warnings: Sequence[str] = ()
    # What `data` was read from, if that was no file. The run keeps a copy.
    arrays: Arrays | None = None


def _on_this_machine(request: Request) -> Request:
    """With the settings that are `auto` resolved, and a record of what runs it."""
    auto = automatic(request.manifest.config)
    config = override(request.manifest.config, auto)
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    if (precision := config.agent.number_type) == "float32" and jax.default_backend() == "gpu":
        precision = jax.config.jax_default_matmul_precision or "tensorfloat32"  # type: ignore[attr-defined]
    manifest = dataclasses.replace(
        request.manifest,
        config=config,
        learner=LearnerRecord.of(config),
        versions=versions | {"python": platform.python_version()},
        device=devices.describe(),
        precision=precision,
    )
    return dataclasses.replace(request, manifest=manifest, automatic=tuple(auto))


def execute(controls: Controls, work: Work) -> Run:
    """Runs the work's stages, or resumes them."""
    options, display, request = controls.options, controls.display, _on_this_machine(work.request)
    run, passed_over = (
        (Run(options.out), None)
        if options.out
        else compatibility.default_folder(*work.default_place, request)
    )
    manifest = _placed(compatibility.continued(run, request), run)
    job = Job(manifest.config, manifest.task, controls)
    if not (is_built_in(job.config.agent.kind) or manifest.finished):
        model = Model(job.learner, job.template, Knobs.of(job.config))
        try_learner(model, needs_pool=job.config.pools != ("all",))
    # A CPU's waves are far below its memory, so an estimate will do.
    measure = not (blocks.on_cpu() or manifest.finished)
    if measure:
        display.say("Compiling, to see how many lanes fit on the device.")
    plan = make_plan(job, work.lanes, work.data, manifest.waves, measure)
    if not manifest.finished:
        plan.require_disk(run.path)
    more = cautions(run, passed_over, request, work.data, job.env.episode_steps)
    filed = not (options.dry_run or manifest.finished) or (run.path / DEPARTURES).exists()
    about = devices.describe(), plan.summary(), run.path, [*work.warnings, *more], filed
    display.say(preamble(manifest, *about))
    if options.dry_run:
        return run
    if not manifest.finished:
        job.run = run
        with _owning(run, request, manifest):
            _work_on(job, work, manifest, plan)
    else:
        display.say("This run is finished; nothing is redone.")
        if (label := manifest.config.label) != run.config.label:
            with _owning(run, request, manifest):
                named = dataclasses.replace(run.config, label=label)
                _write(run, dataclasses.replace(run.manifest, config=named))
            display.say(f"Its label is now '{label}'.")
        if lengths(manifest.config) != lengths(run.config):
            display.say("It has since been made longer. These are its results at this length.")
            run = run.as_it_was(manifest.config)
    if not display.console.quiet:
        from fastfocus.reporting.closing import closing

        display.say(closing(run))
    return run


def _work_on(job: Job, work: Work, manifest: Manifest, plan: Plan) -> None:
    run, data, arrays = job.run, work.data, work.arrays
    if run.exists and manifest != run.manifest:
        on_leader(lambda: _require_sound(run, plan))
    manifest = dataclasses.replace(manifest, waves=plan.waves)
    if not data:
        if manifest.data is None:
            _write(run, manifest)
        manifest, data = data_in_folder(job, manifest)
    key = manifest.pretraining or compatibility.pretraining_key(manifest)
    manifest = dataclasses.replace(manifest, pretraining=key)
    _write(run, manifest)
    if arrays is not None:
        on_leader(lambda: save_arrays(arrays, run.path / GIVEN_DATA))
    with job.stopper.only_at_checks(), contextlib.ExitStack() as stack:
        stack.callback(job.use(data).saver.wait)
        if job.options.wandb and is_leader():
            tracker = trackers.weights_and_biases(run, job.options.wandb)
            job.trackers.append(stack.enter_context(tracker))
        work.stages(job, plan)
    on_leader(lambda: _plot(run))
    reached = (*manifest.finished_at, lengths(manifest.config))
    _write(run, dataclasses.replace(manifest, finished=True, finished_at=reached))


@contextlib.contextmanager
def _owning(run: Run, request: Request, planned_from: Manifest) -> Iterator[None]:
    def take() -> None:
        stack.enter_context(run.locked())
        if compatibility.continued(Run(run.path), request).waves != planned_from.waves:
            raise InputError(
                f"Another process has just written to {run.path}. Run the command again."
            )

    with contextlib.ExitStack() as stack:
        barrier()  # Every process has read the manifest before it changes.
        on_leader(take)
        yield


def _write(run: Run, manifest: Manifest) -> None:
    def write() -> None:
        run.write(manifest)
        if listed := departures(manifest):
            with replacing(run.path / DEPARTURES) as scratch:
                scratch.write_text("\n".join([*listed, ""]), encoding="utf-8")

    on_leader(write)
    run.manifest = manifest


def _placed(manifest: Manifest, run: Run) -> Manifest:
    """With its paths as `run` stores them."""

    def placed(path: str) -> str:
        return run.reference_to(str(run.locate(path)) if Path(path).is_absolute() else path)

    data = manifest.data and dataclasses.replace(manifest.data, path=placed(manifest.data.path))
    parents = tuple(map(placed, manifest.parents))
    return dataclasses.replace(manifest, data=data, parents=parents, home=str(run.path.resolve()))


def _require_sound(run: Run, plan: Plan) -> None:
    """Reads all that a stored run would go on from, so that damage is found before any change."""
    for name in COLUMNS:
        run.table(name).read()
    for wave in plan.wanted:
        if ways := run.ways_on(wave):
            checkpoints.read(ways[max(ways)])
    # Once the run is unfinished, a last line with no newline would be taken for a cut one.
    for name in COLUMNS if run.manifest.finished else ():
        run.table(name).append([])


def _plot(run: Run) -> None:
    from fastfocus.reporting import curves
    from fastfocus.reporting.results import Results
    from fastfocus.reporting.style import save_figure
    from fastfocus.runs.pooling import Stored

    save_figure(curves.of_run(Results.by_offline_sweep([Stored(run)])), run.path / CURVES)
