"""Runs a command, and turns its failure into one line and an exit status."""

import gc
import os
import sys
from collections.abc import Sequence

from burnish.cli.parser import make_parser
from burnish.errors import BurnishError, describe_error

INTERRUPTED_EXIT_CODE = 130  # the shell's status for Ctrl+C


def main(arguments: Sequence[str] | None = None) -> None:
    # By default torch's idle threads spin for so long that one other busy program triples the time of a job.
    os.environ.setdefault("GOMP_SPINCOUNT", "500")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages: page faults are a fifth of some jobs
    gc.set_threshold(100_000)  # repeated collections while torch is imported take most of a second
    options = make_parser().parse_args(arguments)
    try:
        options.run_command(options)
    except (BurnishError, MemoryError, OSError) as error:
        memory_advice = "try a smaller --size" if "size" in options else "close other programs"
        sys.exit(f"burnish: {describe_error(error, memory_advice=memory_advice)}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_CODE)
