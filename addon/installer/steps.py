"""Install, Repair, Uninstall and the extras. Each is a generator that yields to Blender's event loop."""

import errno
import re
import shutil
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from burnish.errors import BackendError, InputError

from . import nvidia, release_bundle
from .error_messages import DISK_FULL_MESSAGE, PERMISSION_DENIED_MESSAGE, UnknownInstallError
from .filesystem import measure_directory_size, remove_path, try_lock_file
from .install_plan import InstallPlan
from .release_bundle import PYTHON_VERSION, format_size
from .subprocess_runner import InstallProgress, SubprocessRunner

InstallStep = Generator[None, None, None]

UNPACKED_SIZE_RATIO = 2  # bytes on disk per downloaded byte
DISK_SPACE_MARGIN = 1_000_000_000  # bytes for Python, the model, and the small packages, which unpack to more
IN_USE_MESSAGE = "Another Blender is using the backend; close it, and try again."
# Positions on the progress bar.
RESOLVE_FRACTION = 0.02
DOWNLOAD_START_FRACTION = 0.05
DOWNLOAD_FRACTION_RANGE = 0.55
VERIFY_FRACTION = 0.6
WARM_UP_START_FRACTION = 0.65
FRACTION_PER_WARM_UP = 0.25
# The progress stage for each backend module that has a `warm_up` function.
WARM_UP_STAGES = {
    "burnish.texturing.pipeline": "Loading the model",
    "burnish.relighting.preview_session": "Compiling the preview",
}


def install_backend(
    plan: InstallPlan, progress: InstallProgress, repair: bool = False
) -> Generator[None, None, list[str]]:
    """Returns warnings: an unused NVIDIA GPU is not an error."""
    backend = plan.backend
    if backend.is_ready and not repair:
        return []
    plan.check_sources()
    with _lock_install_directory(plan, progress) as runner:
        backends_in_use = plan.install_directory.find_backends_in_use()
        if backend in backends_in_use or (repair and backends_in_use):
            raise InputError(IN_USE_MESSAGE)
        backend.directory.mkdir(parents=True, exist_ok=True)
        backend.add_reference_marker(plan.bundle.wheel)
        use_cuda, warning = yield from _query_gpu(runner)
        required_size = yield from _check_disk_space(plan, use_cuda)
        runner.copy_uv()
        python_options = yield from _find_python(runner, repair)
        source_options = _get_source_options(plan, use_cuda)
        yield from _resolve_packages(runner, python_options, source_options, use_cuda)

        # A Repair that fails before this point leaves the backend unchanged.
        progress.stage = "Making the environment"
        for path in (backend.completion_marker, backend.environment, backend.directory / "extras"):
            yield from remove_path(path)
        yield from runner.run_uv("venv", "--no-project", *python_options, backend.environment)
        target_options = "--python", str(backend.python)
        sync_arguments = (
            "pip",
            "sync",
            *target_options,
            "--only-binary=:all:",
            *source_options,
            backend.requirements.name,
        )
        progress.stage = "Downloading packages"
        yield from _monitor_download(runner, runner.run_uv(*sync_arguments), required_size)
        if repair:
            yield from _replace_damaged_packages(runner, sync_arguments)
        if use_cuda:
            warning = yield from _check_cuda(runner)
        for index, (module, stage) in enumerate(WARM_UP_STAGES.items()):
            progress.stage = stage
            progress.fraction = WARM_UP_START_FRACTION + FRACTION_PER_WARM_UP * index
            yield from runner.run_backend_check("warm_up", module)
        backend.completion_marker.touch()

        progress.stage = "Removing old versions"
        progress.fraction = 1.0
        for old_backend in set(plan.install_directory.list_backends()) - plan.install_directory.find_backends_in_use():
            if not old_backend.is_referenced():
                yield from remove_path(old_backend.completion_marker)
                yield from remove_path(old_backend.directory)
    return [warning] if warning else []


def uninstall_backend(plan: InstallPlan, progress: InstallProgress) -> InstallStep:
    with _lock_install_directory(plan, progress):
        if plan.install_directory.find_backends_in_use():
            raise InputError(IN_USE_MESSAGE)
        progress.stage = "Removing the backend"
        paths = [backend.completion_marker for backend in plan.install_directory.list_backends()]
        paths += plan.install_directory.list_managed_paths()
        for index, path in enumerate(paths):
            progress.fraction = index / len(paths)
            yield from remove_path(path)
    with suppress(OSError):  # the directory stays if it contains other files
        (plan.install_directory.path / "lock").unlink()
        plan.install_directory.path.rmdir()


def install_extra(plan: InstallPlan, progress: InstallProgress, name: str, source: Path | None) -> InstallStep:
    """Installs into a separate directory, which joins the backend's sys.path only after a successful test render."""
    backend = plan.backend
    if not release_bundle.supports_extra(name):
        raise InputError(f"{name} cannot be compiled on Windows; Burnish's own CUDA kernels are used instead.")
    if not backend.is_ready:
        raise InputError(f"Install the backend before {name}.")
    if backend.get_pth_file(name).exists():
        return
    if name == "nvdiffrast" and not (source and source.exists()):
        raise InputError("Choose the zip of nvdiffrast that you downloaded from NVIDIA.")
    plan.check_sources()
    extra_directory = backend.directory / "extras" / name
    with _lock_install_directory(plan, progress) as runner:
        try:
            progress.stage = f"Installing {name}"
            yield from remove_path(extra_directory)
            runner.copy_uv()
            _write_lines(backend.directory / "present.txt", [pin.partition("==")[0] for pin in backend.read_pins()])
            # Built against the backend's torch, and only ever from the user's own copy.
            package_options: list[str | Path] = (
                ["--no-build-isolation", source] if source else ["--only-binary=:all:", name]
            )
            options: list[str | Path] = ["--python", backend.python, "--target", extra_directory]
            options += ["--excludes", "present.txt", *_get_source_options(plan, use_cuda=False)]
            yield from runner.run_uv("pip", "install", *options, *package_options)
            # torch's compiler looks for ninja on the PATH.
            path_statement = f"import os; os.environ['PATH'] += os.pathsep + {str(extra_directory / 'bin')!a}"
            pth_file = extra_directory / "switch.pth"
            _write_lines(pth_file, [f"import sys; sys.path.append({str(extra_directory)!a})", path_statement])
            progress.stage = f"Compiling {name}"
            progress.fraction = 0.5
            yield from runner.run_backend_check("verify_extra", name, extra_directory)
            pth_file.replace(backend.get_pth_file(name))
        except BackendError as error:
            yield from remove_path(extra_directory)
            if not isinstance(error, UnknownInstallError):
                raise
            raise BackendError(
                f"{name} could not be compiled, which takes the CUDA toolkit and a C++ compiler; "
                f"Burnish works without it, and {plan.install_directory.log} has the details."
            ) from error


@contextmanager
def _lock_install_directory(plan: InstallPlan, progress: InstallProgress) -> Iterator[SubprocessRunner]:
    install_directory = plan.install_directory
    try:
        install_directory.path.mkdir(parents=True, exist_ok=True)
        if not (lock := try_lock_file(install_directory.path / "lock")):
            raise InputError("Another Blender is changing the backend; wait until it has finished.")
        with lock:
            install_directory.log.unlink(missing_ok=True)
            yield SubprocessRunner(plan, progress, lock)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise BackendError(DISK_FULL_MESSAGE.format(install_directory.path)) from error
        raise BackendError(PERMISSION_DENIED_MESSAGE.format(error.filename or install_directory.path)) from error


def _query_gpu(runner: SubprocessRunner) -> Generator[None, None, tuple[bool, str]]:
    """Whether a GPU can run the CUDA build of torch, and a warning if there is an NVIDIA driver but none can."""
    if not (program := release_bundle.find_nvidia_smi()):
        return False, ""
    output = ""
    with suppress(BackendError):
        output = yield from runner.run_command(program, *nvidia.QUERY_ARGUMENTS)
    warning = nvidia.find_incompatibility(output, "click Repair in the preferences")
    return not warning, warning


def _check_cuda(runner: SubprocessRunner) -> Generator[None, None, str]:
    """A warning if the installed backend does not use the GPU."""
    runner.progress.stage = "Testing the GPU"
    try:
        output = yield from runner.run_backend_check("print_cuda_status")
    except BackendError as error:
        return f"The GPU could not be tested. {error}"
    if "torch has no CUDA" not in output:
        return "".join(re.findall(r"(?m)^fallback reason:(.*)", output)).strip()
    remedy = "add a CUDA 13 build of torch to the Package Index or clear it, then " if runner.plan.package_index else ""
    return (
        "The installed torch is a CPU build, so Burnish cannot use the NVIDIA GPU; "
        f"{remedy}click Repair in the preferences."
    )


def _check_disk_space(plan: InstallPlan, use_cuda: bool) -> Generator[None, None, float]:
    """Returns the expected growth of the cache, in bytes."""
    install_directory = plan.install_directory
    for partial_download in install_directory.cache.glob(".tmp*"):
        yield from remove_path(partial_download)
    required_size = 0
    if not plan.backend.is_ready:
        cached_size = 0 if plan.list_other_backends() else (yield from measure_directory_size(install_directory.cache))
        required_size = max(UNPACKED_SIZE_RATIO * plan.get_missing_package_size(use_cuda) - cached_size, 0)
    free_size = shutil.disk_usage(install_directory.path).free
    if free_size < required_size + DISK_SPACE_MARGIN:
        raise InputError(
            f"The backend needs {format_size(required_size + DISK_SPACE_MARGIN)} in {install_directory.path}, "
            f"where {format_size(free_size)} is free; free some space or choose another Install Directory."
        )
    return required_size


def _find_python(runner: SubprocessRunner, repair: bool) -> Generator[None, None, list[str]]:
    """Returns the uv options that select the interpreter."""
    if interpreter := runner.plan.interpreter:
        version = yield from runner.run_uv("python", "find", "--no-project", "--show-version", interpreter)
        runner.python_version = ".".join(version.split()[-1].split(".")[:2])
        return ["--no-python-downloads", "--python", interpreter]
    runner.progress.stage = "Downloading Python"
    yield from runner.run_uv(
        "python", "install", "--no-bin", "--no-registry", *["--reinstall"] * repair, PYTHON_VERSION
    )
    return ["--managed-python", "--python", PYTHON_VERSION]


def _get_source_options(plan: InstallPlan, use_cuda: bool) -> list[str]:
    """With --torch-backend, uv takes torch from pytorch.org even when an index is named."""
    if isinstance(plan.package_index, Path):
        uri = plan.package_index.as_uri()
        is_flat = any(plan.package_index.glob("*.whl"))
        return ["--no-index", "--find-links", uri] if is_flat else ["--default-index", uri]
    if plan.package_index:
        return ["--default-index", plan.package_index]
    return ["--torch-backend", nvidia.TORCH_BACKEND if use_cuda else "cpu"]


def _resolve_packages(
    runner: SubprocessRunner, python_options: list[str], source_options: list[str], use_cuda: bool
) -> InstallStep:
    """uv prefers the versions in its output file, which are the release's, and takes others only if necessary."""
    plan = runner.plan
    directory = runner.plan.backend.directory
    runner.progress.stage = "Choosing packages"
    runner.progress.fraction = RESOLVE_FRACTION
    shutil.copyfile(plan.bundle.wheel, directory / plan.bundle.wheel.name)
    _write_lines(directory / "requirements.in", [f"./{plan.bundle.wheel.name}"])
    _write_lines(directory / "chosen.txt", list(plan.get_package_sizes(use_cuda)))
    _write_lines(directory / "kernels.txt", ["numba-cuda", "cuda-toolkit"])
    exclude_options = [] if plan.package_index or use_cuda else ["--excludes", "kernels.txt"]
    options = ["--quiet", "--no-header", "--only-binary=:all:", "--output-file", "chosen.txt"]
    yield from runner.run_uv(
        "pip", "compile", *options, *python_options, *source_options, *exclude_options, "requirements.in"
    )
    (directory / "chosen.txt").replace(plan.backend.requirements)


def _monitor_download(
    runner: SubprocessRunner, download: Generator[None, None, str], required_size: float
) -> InstallStep:
    """uv reports only whole wheels, some of which take minutes, but it unpacks them as they arrive."""
    install_directory = runner.plan.install_directory
    progress = runner.progress
    initial_size = yield from measure_directory_size(install_directory.cache)
    with closing(download):
        for _ in download:
            added_size = (yield from measure_directory_size(install_directory.cache)) - initial_size
            downloaded_fraction = min(added_size / max(required_size, 1), 1)
            fraction = DOWNLOAD_START_FRACTION + DOWNLOAD_FRACTION_RANGE * downloaded_fraction
            progress.fraction = max(progress.fraction, fraction)
            log = install_directory.log.read_text(encoding="utf-8", errors="replace")
            started_packages = re.findall(r"(?m)^Downloading ([\w.-]+) \(", log)
            progress.detail = ", ".join(name for name in started_packages if f"Downloaded {name}\n" not in log)
            yield
    progress.detail = ""


def _replace_damaged_packages(runner: SubprocessRunner, sync_arguments: tuple[str, ...]) -> InstallStep:
    """A file that was modified in place is modified in the cache too, through its hard link."""
    runner.progress.stage = "Checking every file"
    runner.progress.fraction = VERIFY_FRACTION
    if damaged_packages := re.findall(
        r"damaged: (\S+)", (yield from runner.run_backend_check("print_damaged_packages"))
    ):
        runner.progress.stage = "Replacing damaged packages"
        yield from runner.run_uv("cache", "clean", *damaged_packages)
        # uv would link the damaged files again from its content-addressed stores.
        for hash_store in runner.plan.install_directory.cache.glob("files-v*"):
            yield from remove_path(hash_store)
        yield from runner.run_uv(*sync_arguments, *(f"--reinstall-package={name}" for name in damaged_packages))


def _write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
