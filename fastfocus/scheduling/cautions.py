"""The warnings that a job gives before it starts."""

from collections.abc import Iterator

from fastfocus.datasets import d4rl
from fastfocus.datasets.dataset import Dataset
from fastfocus.runs import code
from fastfocus.runs.compatibility import Request
from fastfocus.runs.folder import FORMAT, Run
from fastfocus.tasks.antmaze import ogbench


def _other_code(run: Run, passed_over: Run | None, request: Request) -> Iterator[str]:
    """What to say when the code is not that which made a stored run."""
    if passed_over:
        parts = code.in_words(request.changed_code(passed_over))
        yield (
            f"{passed_over.path} has these settings, but {parts} has changed, so this is a new "
            f"run. To go on with that one, give --resume {passed_over.path}"
        )
    if not (run.exists and run.manifest.data):
        return
    if changed := request.changed_code(run):
        yield (
            f"Since this run was stored, {code.in_words(changed)} has changed. Its results are "
            "not pooled with those of any other version."
        )
    elif run.manifest.first_format < FORMAT:
        yield (
            "An earlier release began this run. Today's learners and rules give the same numbers "
            "as its did, so the run can go on."
        )


def cautions(
    run: Run, passed_over: Run | None, request: Request, data: Dataset | None, episode_steps: int
) -> Iterator[str]:
    """`data` is None if it is to be generated. `passed_over` is from `default_folder`."""
    online, task = request.manifest.config.online, request.manifest.task
    real, publisher = d4rl.usual_path(task.name) or ogbench.usual_path(task.name), task.publisher
    if data:
        yield from data.warnings
    elif real and real.exists():
        word = publisher.lower()
        yield f"{publisher}'s own file is at {real}. Train on it with --dataset {word}."
    if 0 < online.steps < online.first_update:
        yield (
            f"Fine-tuning ends at step {online.steps:,}, before its first update at step "
            f"{online.first_update:,}. Raise --online.steps, or lower --online.warmup."
        )
    if episode_steps >= 100_000:
        yield "An episode can last 100,000 steps or more. --task.episode-steps shortens it."
    yield from _other_code(run, passed_over, request)
