"""The installer's defaults, with the real uv, a fake nvidia-smi, and mock indexes in the layout of PyTorch's."""

import os
import shutil
import subprocess
import sys
from unittest.mock import MagicMock

import bpy
import installer_fixtures
import pytest
from installer_fixtures import FAKE_BACKEND_FILES, assert_operator_fails, write_wheel
from mock_proxy import MockProxy

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("openssl"), reason="needs a shell, SSL_CERT_DIR and openssl"
)
site = installer_fixtures.site
LINUX = "x86_64-manylinux_2_28"
WINDOWS = "x86_64-pc-windows-msvc"
WHEEL_TAGS = {LINUX: "manylinux_2_28_x86_64", WINDOWS: "win_amd64"}
CURRENT_GPU = "595.71.05, 8.9"
TORCH_SIZE = 2 * 10**8  # bytes


def write_torch(directory, version, platform_tag, cuda_version):
    source = f"import types\nversion = types.SimpleNamespace(cuda={cuda_version!r})"
    write_wheel(directory, "torch", version, {"torch.py": source}, platform=platform_tag)


def write_indexes(root, site):
    pypi = root / "pypi.org/simple"
    pytorch = root / "download.pytorch.org/whl"
    shutil.copytree(site.root / "wheels", pypi, ignore=shutil.ignore_patterns("torch-*"))
    write_wheel(pypi, "numba_cuda", "1.0", {}, ["cuda-toolkit; extra == 'cu13'\nProvides-Extra: cu13"])
    write_wheel(pypi, "cuda_toolkit", "13.2", {})
    for version in ("2.16.0", "2.17.0"):  # the release's, and a later one
        write_torch(pytorch / "cpu", version, "macosx_14_0_arm64", None)
        for platform, tag in WHEEL_TAGS.items():
            write_torch(pypi, version, tag, "13.2" if platform == LINUX else None)
            for build, cuda_version in {"cpu": None, "cu130": "13.0", "cu132": "13.2"}.items():
                write_torch(pytorch / build, f"{version}+{build}", tag, cuda_version)


def publish_release(site, version):
    path = site.write_release(version)
    write_wheel(
        path.parent, "burnish", version, FAKE_BACKEND_FILES, ["first", "second", "torch>=2.16", "numba-cuda[cu13]"]
    )
    bundle = site.addon.installer.release_bundle.find_bundle()
    bundle.sizes["cuda"]["torch==2.16.0"] = TORCH_SIZE  # the three keys share one dictionary


@pytest.fixture
def proxy(site, tmp_path, monkeypatch):
    """Receives all of uv's requests. Its certificate is in the user's SSL_CERT_FILE."""
    with MockProxy(tmp_path / "hosts") as server:
        write_indexes(server.root, site)
        publish_release(site, "1+a")
        for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(variable)
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
        monkeypatch.delenv("SSL_CERT_DIR", raising=False)
        bpy.context.preferences.system.use_online_access = True
        site.preferences.package_index = ""
        yield server
        server.shutdown()


@pytest.fixture
def configure_machine(site, proxy, tmp_path, monkeypatch):
    def configure_gpus(gpus, platform=LINUX):
        """gpus: nvidia-smi's lines. uv itself queries only the driver version."""
        program = tmp_path / "nvidia-smi"
        program.write_text(
            f"#!/bin/sh\ncase $1 in *compute_cap) echo '{gpus}';; *) echo '{gpus.partition(',')[0]}';; esac"
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setattr(site.addon.installer.release_bundle, "find_nvidia_smi", lambda: str(program))

        def run_uv(runner, command, *arguments):
            return original_uv(runner, command, *arguments, *(["--python-platform", platform] * (command == "pip")))

        monkeypatch.setattr(site.addon.installer.subprocess_runner.SubprocessRunner, "run_uv", run_uv)

    original_uv = site.addon.installer.subprocess_runner.SubprocessRunner.run_uv
    return configure_gpus


def get_installed_versions(site):
    directories = site.get_plan().backend.environment.rglob("*.dist-info")
    return dict(directory.name.removesuffix(".dist-info").split("-") for directory in directories)


def get_sidebar_text(site):
    layout = MagicMock()
    context = MagicMock()
    context.region.width = 3000
    context.preferences.system.ui_scale = 1
    site.addon.ui.install_panel.draw_prompt(layout, context)
    return " ".join(call.kwargs["text"] for call in layout.mock_calls if call[0].endswith("label"))


@pytest.mark.field_report(2)
@pytest.mark.parametrize("platform", [LINUX, WINDOWS])
def test_install_selects_cuda_build_for_supported_driver(site, configure_machine, platform):
    configure_machine(CURRENT_GPU, platform)
    bpy.ops.burnish.install()
    versions = get_installed_versions(site)
    assert versions["torch"] == "2.16.0+cu132" and {"numba_cuda", "cuda_toolkit"} <= versions.keys()
    assert get_sidebar_text(site) == ""


@pytest.mark.parametrize("platform", [LINUX, WINDOWS])
def test_update_backend_replaces_the_cpu_build_of_version_0_1(site, configure_machine, monkeypatch, platform):
    configure_machine(CURRENT_GPU, platform)
    with monkeypatch.context() as patch:  # the arguments of 0.1: the backend "auto", and a preference without a label
        patch.setattr(site.addon.installer.steps, "_get_source_options", lambda *_: ["--torch-backend", "auto"])
        patch.setattr(
            site.addon.installer.install_plan.InstallPlan,
            "get_package_sizes",
            lambda plan, _: plan.bundle.sizes["cuda"],
        )
        bpy.ops.burnish.install()
    assert get_installed_versions(site)["torch"] == "2.16.0+cpu"
    assert "The installed torch is a CPU build" in get_sidebar_text(site)

    publish_release(site, "1+b")
    assert site.get_plan().get_download_size() == TORCH_SIZE
    bpy.ops.burnish.install()
    assert get_installed_versions(site)["torch"] == "2.16.0+cu132"
    publish_release(site, "1+c")
    assert site.get_plan().get_download_size() == 0


def test_install_selects_cpu_build_until_driver_is_updated(site, configure_machine, monkeypatch):
    configure_machine("576.02, 8.6")
    bpy.ops.burnish.install()
    versions = get_installed_versions(site)
    assert "update the NVIDIA driver, then click Repair" in get_sidebar_text(site)
    assert versions["torch"] == "2.16.0+cpu" and not {"numba_cuda", "cuda_toolkit"} & versions.keys()

    configure_machine(CURRENT_GPU)
    monkeypatch.setenv("FALLBACK_REASON", "The GPU failed its self-test.")
    bpy.ops.burnish.repair()
    assert get_installed_versions(site)["torch"] == "2.16.0+cu132"
    assert get_sidebar_text(site).endswith(". The GPU failed its self-test.")


@pytest.mark.field_report(2)
@pytest.mark.parametrize(
    ("query_output", "expected"),
    [
        ("580.65.06, 7.5\n", ""),
        ("581.29, 6.1\r\n581.29, 12.0\r\n", ""),
        ("528.02, 8.6\n", "driver is version 528 and CUDA 13 needs 580"),
        ("579.99, 8.6\n", "driver is version 579"),
        ("550.54, 6.1\n", "compute capability 6.1"),
        ("No devices were found\n", "reports no usable GPU"),
        ("", "reports no usable GPU"),
    ],
)
def test_find_incompatibility_reports_reason(installed_addon, query_output, expected):
    actual = installed_addon.installer.nvidia.find_incompatibility(query_output, "retry")
    assert expected in actual and bool(actual) == bool(expected)


def test_install_warns_when_package_index_has_no_cuda_build(site, configure_machine):
    configure_machine(CURRENT_GPU, WINDOWS)
    site.preferences.package_index = "https://pypi.org/simple"
    bpy.ops.burnish.install()
    assert site.get_plan().backend.is_ready
    assert "add a CUDA 13 build of torch to the Package Index" in get_sidebar_text(site)


@pytest.fixture
def blender_certificates(tmp_path, monkeypatch):
    """The certifi bundle of an official Blender build, which lacks the proxy's certificate."""
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "5.2/python"))
    with MockProxy(tmp_path / "5.2/python/lib/python3.13/site-packages/certifi") as other:
        other.shutdown()
    return other.certificate.rename(other.certificate.with_name("cacert.pem"))


def installer_fixtures_ignores_blender_certificates_and_keeps_user_certificates(
    site, proxy, blender_certificates, monkeypatch
):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("SSL_CERT_FILE", shutil.copy(blender_certificates, f"{site.root}/cacert.pem"))
    assert_operator_fails(bpy.ops.burnish.install, "certificate is not trusted")

    monkeypatch.setenv("SSL_CERT_FILE", str(blender_certificates))
    with monkeypatch.context() as patch:
        popen = subprocess.Popen

        def start_with_system_store(command, env, **options):
            """The default for SSL_CERT_FILE simulates a system store that contains the proxy's certificate."""
            return popen(command, env={"SSL_CERT_FILE": str(proxy.certificate)} | env, **options)

        patch.setattr(subprocess, "Popen", start_with_system_store)
        assert bpy.ops.burnish.install() == {"FINISHED"}


def test_backend_ignores_blender_certificates_and_keeps_user_certificates(
    installed_addon, blender_certificates, monkeypatch
):
    user_certificates = blender_certificates.parents[1] / "studio.pem"
    command = ["/bin/sh", "-c", 'echo "[$SSL_CERT_FILE]"']
    for path, expected in [(blender_certificates, "[]"), (user_certificates, f"[{user_certificates}]")]:
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        client = installed_addon.backend.Client(command, user_certificates.with_name("backend.log"))
        client.start().process.wait()
        client.close()
        assert client.log.read_text("utf-8").splitlines()[-1] == expected
