"""A progress bar that appears only once the work has taken longer than a moment."""

import sys
from collections.abc import Callable
from threading import Timer
from typing import Any, Self

MOMENT_SECONDS = 0.5


class Progress:
    def __init__(self, wanted: bool | None = False) -> None:
        """With `wanted=None` the bar shows on a terminal and in a notebook."""
        interactive = wanted is None and ("ipykernel" in sys.modules or _on_terminal())
        self._bar: Any = _bar() if wanted or interactive else None
        self._delay = 0 if wanted else MOMENT_SECONDS
        self._timer: Timer | None = None

    def __enter__(self) -> Self:
        if self._bar is not None:
            self._timer = Timer(self._delay, self._bar.start)
            self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer is not None:
            if self._delay:
                self._timer.cancel()
            self._timer.join()
            if self._bar.live.is_started:
                self._bar.stop()

    def stage(self, label: str, total: int, done: int = 0) -> Callable[[], None]:
        """Start a new bar, and return the call that advances it by one."""
        if self._bar is None:
            return lambda: None
        task = self._bar.add_task(label, total=total, completed=done)
        return lambda: self._bar.advance(task)


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _bar() -> Any:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
