"""What a person sees while a job runs."""

import contextlib
import time
from collections.abc import Callable, Iterator

import rich.console
import rich.progress
import rich.text

# In a log file, where a bar cannot be redrawn.
_SECONDS_BETWEEN_LINES = 30


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class _Rate(rich.progress.ProgressColumn):
    def render(self, task: rich.progress.Task) -> rich.text.Text:
        speed = task.finished_speed or task.speed
        style = ",.0f" if speed and speed >= 10 else ".2g"
        rate = f"{speed:{style}} {task.fields['unit']}/s" if speed else "starting"
        return rich.text.Text(task.fields["note"] or rate)


class Display:
    def __init__(self, quiet: bool = False) -> None:
        # Names and paths are the user's text, not markup.
        self.console = rich.console.Console(quiet=quiet, markup=False, highlight=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = 160

    def say(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    @contextlib.contextmanager
    def progress(self, title: str, total: int, unit: str) -> Iterator[Callable[..., None]]:
        """Yields `show(done, note="")`. The first call sets where the bar starts from."""
        bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description:<11}", markup=False),
            rich.progress.BarColumn(bar_width=14),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("left"),
            rich.progress.TimeRemainingColumn(),
            _Rate(),
            console=self.console,
            refresh_per_second=2,
            speed_estimate_period=600,
            disable=self.console.quiet,
        )
        task = bars.add_task(title, total=total, unit=unit, note="")
        printed: float | None = None

        def show(done: int, note: str = "") -> None:
            nonlocal printed
            if printed is None:
                bars.reset(task, completed=done)
                bars.advance(task, 0)
                printed = time.monotonic()
            bars.update(task, completed=done, note=note)
            due = time.monotonic() > printed + _SECONDS_BETWEEN_LINES
            if due and done < total and not self.console.is_terminal:
                self.console.print(bars.get_renderable())
                printed = time.monotonic()

        with bars:
            yield show
