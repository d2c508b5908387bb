"""Progress and results in the terminal."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterator

from tqdm import tqdm

from burnish.job import Progress

COMPILATION_MESSAGE = "Compiling kernels, which takes a few minutes on the first run only"
BATCH_STAGE = re.compile(r"\d+/\d+ ")  # a batch prefixes its stages with the count of finished assets


@contextlib.contextmanager
def show_progress() -> Iterator[Progress]:
    """On standard error: a bar that is cleared at the end if that is a terminal, and otherwise a line per stage."""
    layout = "{percentage:3.0f}% |{bar:24}| {elapsed} {desc}"
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(tqdm(total=1.0, desc="Starting", bar_format=layout, leave=False, disable=None))
        log = StageLog()

        @functools.cache
        def watch_compilation() -> None:
            report = log.add_compilation if bar.disable else lambda: bar.set_description_str(COMPILATION_MESSAGE)
            stack.enter_context(_install_compile_listener(report))

        def report_progress(stage: str, fraction: float) -> None:
            if "numba" in sys.modules:  # a command that needs no kernel does not pay for the import
                watch_compilation()
            if bar.disable:
                log.add_stage(stage, fraction)
            else:
                bar.n = fraction
                bar.set_description_str(stage)

        yield report_progress


class StageLog:
    """Prints each stage once.

    Inputs are validated at fraction 0, so those stages are buffered until the work begins: the error message for bad
    input stays the only line. A batch has no lines here, since it prints one per asset on standard output.
    """

    def __init__(self) -> None:
        self._stages: list[str] = []
        self._printed_count = 0

    def add_stage(self, stage: str, fraction: float) -> None:
        if BATCH_STAGE.match(stage) or stage == "Done":  # which a nested job reports too
            return
        if stage not in self._stages:
            self._stages.append(stage)
        if fraction > 0 or self._printed_count:
            self._flush_stages()

    def add_compilation(self) -> None:
        self.add_stage(COMPILATION_MESSAGE, 1)

    def _flush_stages(self) -> None:
        pending = self._stages[self._printed_count :]
        self._printed_count = len(self._stages)
        for stage in pending:
            print(stage, file=sys.stderr, flush=True)


def _install_compile_listener(callback: Callable[[], object]) -> contextlib.AbstractContextManager[object]:
    """Calls `callback` whenever numba starts to compile a function that is not in its disk cache."""
    from numba.core import event

    class Listener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            callback()

        def on_end(self, _: event.Event) -> None:
            pass

    return event.install_listener("numba:compile", Listener())


def print_lines(lines: list[str]) -> None:
    """On standard output, above the progress bar."""
    encoding = sys.stdout.encoding or "utf-8"  # a Windows pipe cannot encode every file name
    with tqdm.external_write_mode():
        print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding), flush=True)
