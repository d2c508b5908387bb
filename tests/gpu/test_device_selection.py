"""Which device `auto` gives, and what the user is told. The self-test's process is a script that the test writes."""

import shutil
import sys
from unittest.mock import Mock

import pytest
import torch

import burnish
from burnish.cli import main
from burnish.compute import device_selection
from burnish.compute import self_test_runner as runner
from burnish.compute.device_selection import get_device_status, run_with_cpu_fallback
from burnish.compute.devices import choose_device, inference_context
from burnish.errors import Cancelled, GpuRequiredError, InputError, InvalidResultError
from burnish.job import ignore_progress
from burnish.self_test import __main__ as self_test_process
from burnish.texturing import pipeline
from support.simulated_gpu import NAME, simulate_gpu
from support.texturing_fixtures import make_box_mesh, make_texture_set, render_reference

pytest.importorskip("burnish.compute.kernel_cuda", exc_type=ImportError)
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without an NVIDIA GPU")


@pytest.fixture
def set_self_test(monkeypatch, tmp_path):
    """Takes the script of the self-test, and returns a function that counts its runs."""
    log = tmp_path / "runs.txt"
    log.touch()

    def set_script(script):
        monkeypatch.setattr(runner, "COMMAND", [sys.executable, "-c", f"open({str(log)!r}, 'a').write('.'); {script}"])
        return lambda: len(log.read_text())

    monkeypatch.setattr(runner, "get_cache_directory", lambda: tmp_path / "cache")
    monkeypatch.setattr(runner, "_failures", {})
    monkeypatch.setattr(device_selection, "_gpu_errors", {})
    set_script("pass")
    with simulate_gpu():
        yield set_script
        pipeline.get_default_pipeline().clear_results()


def get_status_in_new_process():
    runner._failures.clear()
    return get_device_status()


def test_self_test_runs_once_per_driver_and_version(set_self_test, monkeypatch):
    get_run_count = set_self_test("pass")
    status = get_device_status()
    assert (status.device, status.label, status.fallback_reason) == ("cuda:0", NAME, "")
    assert get_status_in_new_process() == status and get_run_count() == 1
    monkeypatch.setattr(runner, "get_driver_version", lambda: "999.1")
    assert get_status_in_new_process() == status and get_run_count() == 2
    monkeypatch.setattr(runner.importlib.metadata, "version", lambda name: "99")
    assert get_status_in_new_process() == status and get_run_count() == 3


@pytest.mark.parametrize(
    ("script", "reason", "run_count"),
    [
        ("print('kernel weigh differs'); exit(1)", "failed its self-test: kernel weigh differs.", 1),
        ("import os; print('relighting', flush=True); os._exit(139)", "relighting (crashed with exit code 139)", 1),
        ("print('The GPU ran out of memory.'); exit(75)", "could not finish: The GPU ran out of memory.", 2),
    ],
)
def test_failed_self_test_selects_cpu(set_self_test, capsys, script, reason, run_count):
    get_run_count = set_self_test(script)
    assert choose_device("auto").type == "cpu"
    assert reason in get_status_in_new_process().fallback_reason
    main(["doctor"])
    assert reason in capsys.readouterr().out
    assert get_run_count() == run_count
    assert choose_device("cuda").type == "cuda"

    set_self_test("pass")
    main(["doctor", "--self-test"])
    assert "Self-test: passed" in capsys.readouterr().out


def test_hanging_self_test_can_be_cancelled_and_times_out(set_self_test, monkeypatch):
    def cancel_job(stage, fraction):
        raise Cancelled(stage)

    set_self_test("import time; time.sleep(600)")
    with pytest.raises(Cancelled, match="Testing the GPU"):
        get_device_status("auto", cancel_job)
    monkeypatch.setattr(runner, "TIMEOUT_SECONDS", 0.1)
    assert "timed out" in get_device_status().fallback_reason


def test_self_test_process_reports_broken_device(monkeypatch, tmp_path):
    monkeypatch.setattr(runner, "get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(runner, "_failures", {})
    with simulate_gpu():  # which its process lacks
        assert "failed its self-test: " in (reason := get_device_status().fallback_reason)
    assert "NVIDIA driver" in reason or "CUDA" in reason


@pytest.mark.parametrize(
    ("error", "is_cached"),
    [
        (RuntimeError("CUDA error: out of memory"), False),
        (Exception("[2] Call to cuModuleLoad results in CUDA_ERROR_OUT_OF_MEMORY"), False),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), False),
        (InputError("This job needs at least 0.2 GB of memory."), False),
        (OSError(28, "No space left on device"), False),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), True),
        (InvalidResultError("The textures came out invalid (NaN)."), True),
    ],
)
def test_self_test_caches_only_gpu_failures(monkeypatch, capsys, error, is_cached):
    monkeypatch.setattr(self_test_process, "take_standard_input", Mock())
    monkeypatch.setattr(self_test_process, "exit_when_closed", Mock())
    monkeypatch.setattr(self_test_process, "run_checks", Mock(side_effect=error))
    assert self_test_process.main("cuda") == (1 if is_cached else runner.INCONCLUSIVE_EXIT_CODE)
    assert capsys.readouterr().out.strip()


def test_unavailable_gpu_after_invalid_result_selects_cpu(set_self_test, monkeypatch):
    run_job = Mock(side_effect=[InvalidResultError("NaN"), "finished"])
    assert run_with_cpu_fallback(run_job, "cuda", ignore_progress)[0] == "finished"
    assert get_device_status("cuda").is_cuda
    monkeypatch.setattr(torch.cuda, "get_device_name", Mock(side_effect=RuntimeError("CUDA error: launch failure")))
    assert "NaN" in get_device_status("cuda").fallback_reason
    with pytest.raises(InputError, match="not available"):
        get_device_status("cuda:0")


def test_gpu_below_min_compute_capability_is_not_selected(set_self_test, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1))
    assert choose_device("auto").type == "cpu"
    assert "compute capability 6.1" in get_device_status().fallback_reason
    with pytest.raises(InputError, match=r"compute capability 6\.1"):
        choose_device("cuda")


@pytest.mark.parametrize(("cuda_version", "reason"), [(None, "without CUDA"), ("13.2", "driver 580")])
def test_unusable_nvidia_driver_is_explained(monkeypatch, cuda_version, reason):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert get_device_status().fallback_reason == ""
    monkeypatch.setattr(shutil, "which", lambda name: name)
    assert reason in get_device_status().fallback_reason


def test_gpu_out_of_memory_falls_back_to_cpu_unless_gpu_is_required(set_self_test):
    @inference_context()
    def run_job(device, cpu_error=None):
        if device != "cpu":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        if cpu_error:
            raise cpu_error
        return device

    warning = "The GPU ran out of memory. The job ran on the CPU."
    assert run_with_cpu_fallback(run_job, "auto", ignore_progress) == ("cpu", [warning])
    with pytest.raises(InputError, match=r"^It needs a GPU\. The GPU ran out of memory\.$"):
        run_with_cpu_fallback(
            lambda device: run_job(device, GpuRequiredError("It needs a GPU.")), "auto", ignore_progress
        )


def test_generate_and_relight_fall_back_to_cpu_after_cuda_error(set_self_test, monkeypatch, tmp_path):
    def raise_cuda_error(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr("burnish.compute.kernel_cuda.run_kernel", raise_cuda_error)
    (mesh := tmp_path / "triangle.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        (image := tmp_path / "image.png").write_bytes(render_reference(make_box_mesh(), make_texture_set(), 0, 0).file)
    generate_result = burnish.generate(mesh, image, tmp_path / "out.glb", size=512, kind="swatch")
    relight_result = burnish.relight(mesh, image, tmp_path / "frames", size=32)
    for result in (generate_result, relight_result):
        assert all(path.stat().st_size for path in result.files)
        assert sum("illegal memory access" in note for note in result.notes) == 1
