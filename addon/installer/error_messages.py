"""Converts the output of a failed install step to an error message."""

import re

from burnish.errors import BackendError

from .install_plan import InstallPlan
from .release_bundle import PYTHON_VERSION

DISK_FULL_MESSAGE = "The disk of {} is full; free some space or choose another Install Directory, and try again."
PERMISSION_DENIED_MESSAGE = (
    "Burnish may not change {}; close what uses it or choose another Install Directory, and try again."
)


class UnknownInstallError(BackendError):
    """A step failed for none of the known reasons."""


def make_install_error(stage: str, output: str, plan: InstallPlan, python_version: str) -> BackendError:
    """python_version: of the backend's interpreter."""
    if message := _find_error_message(stage, output, plan, python_version):
        return BackendError(message)
    return UnknownInstallError(
        f"{stage} failed; click Repair in the preferences, or report it with {plan.install_directory.log}."
    )


def _find_error_message(stage: str, output: str, plan: InstallPlan, python_version: str) -> str | None:
    output = " ".join(output.split())

    def search_output(pattern: str) -> re.Match[str] | None:
        return re.search(pattern, output, re.IGNORECASE)

    directory = plan.install_directory.path
    index_name = "the Package Index" if plan.package_index else "the package index"
    if search_output(r"no space left|not enough space|quota exceeded"):
        return DISK_FULL_MESSAGE.format(directory)
    if backend_error := search_output(r"BURNISH: (.+) :END"):
        return backend_error[1]
    if search_output(r"invalid peer certificate|UnknownIssuer"):
        return "The download server's certificate is not trusted; add your network's certificate to the system."
    if search_output(r"\b40[137] (Unauthorized|Forbidden|Proxy)"):
        return f"Access to {index_name} was refused; check the user name and password, or ask who runs your network."
    is_interrupted = search_output(r"timeout|timed out|body")
    if search_output(r"(hash|size) mismatch|invalid zip|failed to extract") and not is_interrupted:
        return "A download arrived damaged; try again."
    if search_output(r"failed to (inspect|query) python|no interpreter found") and plan.interpreter:
        return f"{plan.interpreter} does not run as Python; name a Python {PYTHON_VERSION} as Own Python, or clear it."
    if search_output(r"permission denied|access is denied|read-only file system|used by another process"):
        return PERMISSION_DENIED_MESSAGE.format(directory)
    if stage == "Downloading Python":
        return "Python could not be downloaded; check the connection, or name an Own Python in the preferences."
    if search_output(r"no solution found"):
        mentions_python = search_output(r"no usable wheels|matching Python|current Python version")
        if python_version != PYTHON_VERSION and mentions_python:
            return (
                f"The packages are not built for Python {python_version}; "
                f"name a Python {PYTHON_VERSION} as Own Python, or clear it."
            )
        missing = search_output(r"because (?:only |there (?:is|are) no versions? of |all versions of )?([\w.-]+)")
        remedy = (
            "add it there, or name another index" if plan.package_index else "the manual lists the systems that work"
        )
        return f"There is no {missing[1] if missing else 'package'} for this computer in {index_name}; {remedy}."
    if search_output(r"failed to (fetch|download)|request failed|error sending request"):
        return f"The connection to {index_name} failed; check the network and try again, which keeps what has arrived."
    if search_output(r"DLL load failed|WinError 126"):
        return "A system library is missing; install Microsoft's Visual C++ Redistributable, and try again."
    return None
