"""Takes a job from its settings to a finished run folder."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import platform
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from fastfocus import blocks
from fastfocus.config.loading import override
from fastfocus.config.options import Options
from fastfocus.datasets import generating
from fastfocus.datasets.dataset import Dataset
from fastfocus.datasets.loading import read_dataset
from fastfocus.errors import InputError
from fastfocus.files import is_writable, replacing
from fastfocus.loop import devices
from fastfocus.reporting.display import Display
from fastfocus.reporting.preamble import departures, preamble
from fastfocus.runs import checkpoints, compatibility, trackers
from fastfocus.runs.compatibility import Request
from fastfocus.runs.folder import CURVES, DEPARTURES, GENERATED_DATA, Manifest, Run, lengths
from fastfocus.runs.lane import Lane
from fastfocus.runs.tables import COLUMNS
from fastfocus.sim.tasks import MazeTask
from fastfocus.study.bench import Bench, automatic
from fastfocus.study.cautions import cautions
from fastfocus.study.job import Job
from fastfocus.study.plan import Plan, make_plan
from fastfocus.study.sources import record_of, stored_data
from fastfocus.study.stopping import Stopper

_LIBRARIES = ("fastfocus", "jax", "jaxlib", "flax", "optax", "mujoco", "orbax-checkpoint", "numpy")


def _provenance(manifest: Manifest) -> Manifest:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    config = override(manifest.config, automatic(manifest.config))
    precision: str = config.agent.precision
    if precision == "float32" and jax.default_backend() == "gpu":
        precision = jax.config.jax_default_matmul_precision or "tensorfloat32"  # type: ignore[attr-defined]
    return dataclasses.replace(
        manifest,
        config=config,
        versions=versions | {"python": platform.python_version()},
        device=devices.describe(),
        precision=precision,
    )


class Launch:
    """Within `with Launch(options)`, JAX is set up and signals ask for an orderly stop."""

    def __init__(
        self, options: Options, stated: Collection[str] = (), resume: bool = False
    ) -> None:
        """`stated` and `resume` are those of a `Request`."""
        self._stated, self._resume = stated, resume
        self.options, self.stopper = options, Stopper(options.seconds(), not options.coordinator)
        self.warnings: list[str] = []
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Launch":
        devices.prepare(self.options)
        self.display = Display(self.options.quiet or not devices.is_leader())
        self._stack.enter_context(self.stopper.listening())
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def execute(
        self,
        wanted: Manifest,
        data: Dataset | None,
        lanes: Sequence[Lane],
        default_place: tuple[Path, str],
        stages: Callable[[Job, Plan], None],
    ) -> Run:
        """Runs or resumes `stages`. Without `data` it is generated.

        `default_place` is the parent folder and the label to use when no folder was asked for.
        """
        auto, wanted = tuple(automatic(wanted.config)), _provenance(wanted)
        request = Request(wanted, self._stated, auto, self._resume)
        run, passed_over = (
            (Run(self.options.out), None)
            if self.options.out
            else compatibility.default_folder(*default_place, request)
        )
        manifest = _placed(compatibility.continued(run, request), run)
        bench = Bench(manifest.config, manifest.task, self.options.memory)
        # A CPU's waves are far below its memory, so an estimate will do.
        measure = not (blocks.on_cpu() or manifest.finished)
        if measure:
            self.display.say("Compiling, to see how many lanes fit on the device.")
        plan = make_plan(bench, lanes, data, manifest.waves, measure)
        if not manifest.finished:
            plan.require_disk(run.path)
        warnings = [*self.warnings, *cautions(run, passed_over, request, data)]
        filed = not (self.options.dry_run or manifest.finished) or (run.path / DEPARTURES).exists()
        about = devices.describe(), plan.summary(), run.path, warnings, filed
        self.display.say(preamble(manifest, *about))
        if self.options.dry_run:
            return run
        if manifest.finished:
            self.display.say("This run is finished; nothing is redone.")
            if lengths(manifest.config) != lengths(run.config):
                self.display.say(
                    "It has since been made longer. These are its results at this length."
                )
                run = run.as_it_was(manifest.config)
        else:
            with self._owning(run, request, manifest):
                if run.exists and manifest != run.manifest:
                    devices.on_leader(lambda: _require_sound(run, plan))
                manifest = dataclasses.replace(manifest, waves=plan.waves)
                if not data:
                    manifest, data = self._generate(run, manifest, bench)
                key = manifest.pretraining or compatibility.pretraining_key(manifest)
                manifest = dataclasses.replace(manifest, pretraining=key)
                self._write(run, manifest)
                with self.stopper.only_at_checks(), self._job(run, bench, data) as job:
                    stages(job, plan)
                devices.on_leader(lambda: _plot(run))
                reached = (*manifest.finished_at, lengths(manifest.config))
                self._write(run, dataclasses.replace(manifest, finished=True, finished_at=reached))
        if not self.display.console.quiet:
            from fastfocus.reporting.closing import closing

            self.display.say(closing(run))
        return run

    @contextlib.contextmanager
    def _owning(self, run: Run, request: Request, planned_from: Manifest) -> Iterator[None]:
        def take() -> None:
            stack.enter_context(run.locked())
            if compatibility.continued(Run(run.path), request).waves != planned_from.waves:
                raise InputError(
                    f"Another process has just written to {run.path}. Run the command again."
                )

        with contextlib.ExitStack() as stack:
            devices.largest(0)  # Every process has read the manifest before it changes.
            devices.on_leader(take)
            yield

    @contextlib.contextmanager
    def _job(self, run: Run, bench: Bench, data: Dataset) -> Iterator[Job]:
        job = Job(run, bench, bench.take_data(data), self.options, self.stopper, self.display)
        with contextlib.ExitStack() as stack:
            stack.callback(job.saver.wait)
            if self.options.wandb and devices.is_leader():
                tracker = trackers.weights_and_biases(run, self.options.wandb)
                job.trackers.append(stack.enter_context(tracker))
            yield job

    def _write(self, run: Run, manifest: Manifest) -> None:
        def write() -> None:
            run.write(manifest)
            if listed := departures(manifest):
                with replacing(run.path / DEPARTURES) as scratch:
                    scratch.write_text("\n".join([*listed, ""]), encoding="utf-8")

        devices.on_leader(write)
        run.manifest = manifest

    def _generate(self, run: Run, manifest: Manifest, bench: Bench) -> tuple[Manifest, Dataset]:
        """The run gets its own copy, so that it outlives the cache and moves between machines."""
        path, config = run.path / GENERATED_DATA, manifest.config
        if manifest.data is None:
            self._write(run, manifest)

        def copy_in() -> None:
            in_maze = isinstance(manifest.task, MazeTask)
            source = (
                generating.walker_source()
                if in_maze
                else generating.random_source(bench.env.action_size)
            )
            recipe = generating.Recipe(manifest.task, config.data, config.task.goal, source)
            cached = recipe.cache_path()
            place = cached if generating.recipe_of(cached) or is_writable(cached.parent) else path
            with self.generating(recipe, together=False) as report:
                generating.generate(recipe, place, report, ours=True)
            if place == path:
                return
            with replacing(path) as scratch:
                shutil.copyfile(cached, scratch)

        if devices.largest(manifest.data is None or not generating.recipe_of(path))[0]:
            devices.on_leader(copy_in)
        if manifest.data is not None:
            return manifest, stored_data(run)
        data = read_dataset(path, manifest.task)
        return dataclasses.replace(manifest, data=record_of(data, GENERATED_DATA)), data

    @contextlib.contextmanager
    def generating(
        self, recipe: generating.Recipe, together: bool = True
    ) -> Iterator[Callable[[int], None]]:
        """A progress report for the generator. The bar appears only if there is work to do."""
        progress = self.display.progress("Generating", recipe.data.rows, "rows")
        with self.stopper.only_at_checks(), contextlib.ExitStack() as stack:
            bar = functools.cache(lambda: stack.enter_context(progress))

            def report(done: int) -> None:
                bar()(done)
                if done < recipe.data.rows:
                    self.stopper.check(together)

            yield report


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

    save_figure(curves.overview(Results.of([run])), run.path / CURVES)
