"""Progress on a terminal. Elsewhere nothing is drawn, and rich is not even imported."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def status(is_wanted: bool) -> Iterator[Callable[[str], None]]:
    """Gives a function that shows what is being done. The spinner starts at its first call."""
    shown: list[Any] = []
    with ExitStack() as cleanup:

        def update(text: str) -> None:
            if is_wanted and sys.stderr.isatty():
                from rich.console import Console

                shown[:] = shown or [cleanup.enter_context(Console(stderr=True).status(text))]
                shown[0].update(text)

        yield update


@contextmanager
def bar(is_wanted: bool) -> Iterator[Callable[[int, int], None]]:
    """Gives a function that shows how many items are done, of how many."""
    if not (is_wanted and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True, soft_wrap=True)  # a warning above the bar stays one line
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("exporting", total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
