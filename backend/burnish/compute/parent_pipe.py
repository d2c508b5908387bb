"""Ends a child process when the parent that holds its standard input ends."""

import os
import threading
from typing import BinaryIO


def take_standard_input() -> BinaryIO:
    """Move the parent's pipe off descriptor 0. On Windows, a read waiting there hangs the loading of DLLs."""
    pipe = os.dup(0)
    with open(os.devnull) as null_file:
        os.dup2(null_file.fileno(), 0)
    return open(pipe, "rb", buffering=0)


def exit_when_closed(parent_pipe: BinaryIO) -> None:
    def wait_and_exit() -> None:
        try:
            parent_pipe.read()
        finally:
            os._exit(0)  # at once: a running kernel cannot be interrupted

    threading.Thread(target=wait_and_exit, daemon=True).start()
