"""Build the Blender extension: a zip whose backend is this checkout, or a release whose zips install their own."""

import argparse
import hashlib
import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

import release

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
PYTHON_VERSIONS = ("3.11", "3.12", "3.13", "3.14")  # those of Blender 4.2 to 5.2, with Linux distributions' builds
BUNDLED_PACKAGES = ("pyzmq", "msgspec")  # Blender has its own numpy
SYSTEMS = {"Linux": "linux", "Darwin": "macos", "Windows": "windows"}
PROCESSORS = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64", "arm64": "arm64"}


def build_for_checkout(output_directory: Path, backend_python: Path) -> Path:
    target = f"{SYSTEMS[platform.system()]}-{PROCESSORS[platform.machine().lower()]}"
    with tempfile.TemporaryDirectory() as temporary_directory:
        wheels = [
            build_burnish_wheel(Path(temporary_directory)),
            *download_bundled_wheels(Path(temporary_directory, target), []),
        ]
        return write_zip(output_directory, target, wheels, {"backend_python.txt": str(backend_python).encode()})


def build_release(output_directory: Path) -> list[Path]:
    archives = []
    uv_requirement = release.get_uv_requirement()
    with tempfile.TemporaryDirectory() as temporary_directory:
        burnish_wheel = build_burnish_wheel(Path(temporary_directory))
        for target, sizes in release.compute_package_sizes(Path(temporary_directory)).items():
            tags = [f"--platform={tag}" for tag in release.TARGETS[target].tags]
            wheels = [burnish_wheel, *download_bundled_wheels(Path(temporary_directory, target), tags)]
            uv_directory = Path(temporary_directory, target, "uv")
            run_pip("download", "--dest", uv_directory, "--only-binary=:all:", *tags, uv_requirement)
            (uv_wheel,) = uv_directory.iterdir()
            files = {"backend_python.txt": b"", **release.collect_installer_files(uv_wheel, sizes)}
            archives.append(write_zip(output_directory, target, wheels, files))
    return [*archives, release.write_index(output_directory, archives, PYTHON_VERSIONS)]


def write_zip(output_directory: Path, target: str, wheels: list[Path], contents: dict[str, bytes]) -> Path:
    manifest = (REPOSITORY_ROOT / "blender_manifest.toml").read_text(encoding="utf-8")
    path = output_directory / f"burnish-{tomllib.loads(manifest)['version']}-{target}.zip"
    files = {f"wheels/{wheel.name}": wheel for wheel in wheels}
    generated_keys = f"platforms = {json.dumps([target])}\nwheels = {json.dumps([f'./{name}' for name in files])}\n"
    files["LICENSE"] = REPOSITORY_ROOT / "LICENSE"
    files |= {
        file.relative_to(REPOSITORY_ROOT / "addon").as_posix(): file
        for file in sorted(REPOSITORY_ROOT.glob("addon/**/*.py"))
    }
    files |= {f"preview/glsl/{file.name}": file for file in sorted(REPOSITORY_ROOT.glob("shaders/*"))}
    output_directory.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("blender_manifest.toml", generated_keys + manifest)
        for name, content in contents.items():
            archive.writestr(name, content)
        for name, file in files.items():
            archive.write(file, name)
    return path


def build_burnish_wheel(directory: Path) -> Path:
    run_pip("wheel", "--wheel-dir", directory, copy_versioned_source(directory / "source"))
    return next(directory.glob("burnish-*.whl"))


def download_bundled_wheels(directory: Path, tags: list[str]) -> list[Path]:
    for python_version in PYTHON_VERSIONS:
        options = ["--only-binary=:all:", "--python-version", python_version, *tags]
        run_pip("download", "--dest", directory, *options, *BUNDLED_PACKAGES)
    return sorted(directory.glob("*.whl"))


def copy_versioned_source(directory: Path) -> Path:
    """Copies the package with a content hash in its version: Blender never replaces a wheel of the same version."""
    shutil.copytree(REPOSITORY_ROOT / "backend", directory / "backend", ignore=shutil.ignore_patterns("__pycache__"))
    for file in (REPOSITORY_ROOT / "LICENSE", *REPOSITORY_ROOT.glob("*.md")):  # what the package's metadata may quote
        shutil.copy(file, directory)
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(directory.glob("backend/**/*.*"))))
    project = (REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8")
    digest.update(project.encode())  # changed dependencies need a new backend
    versioned_project = re.sub(r'(?m)^version = "(.+)"', rf'version = "\1+h{digest.hexdigest()[:8]}"', project)
    (directory / "pyproject.toml").write_text(versioned_project, encoding="utf-8")
    return directory


def run_pip(*arguments: str | Path) -> None:
    options = ["--no-deps", "--quiet", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", *arguments, *options], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-o", "--output", type=Path, default=REPOSITORY_ROOT / "dist", help="directory for the zip (default: dist)"
    )
    mode_group = parser.add_mutually_exclusive_group()
    mode_group.add_argument(
        "--release", action="store_true", help="a zip for each platform, and a repository's index.json"
    )
    mode_group.add_argument(
        "--backend-python",
        type=Path,
        default=sys.executable,
        help="the Python that the add-on starts its backend with (default: this one)",
    )
    options = parser.parse_args()
    if options.release:
        print(*build_release(options.output), sep="\n")
    else:
        python = options.backend_python.absolute()  # not resolved: a venv's python is a link
        print(build_for_checkout(options.output, python))


if __name__ == "__main__":
    main()
