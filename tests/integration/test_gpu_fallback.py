"""A job that fails on the GPU is finished on the CPU."""

from contextlib import closing

import numpy as np
import pytest

from burnish.client import Client
from burnish.errors import BackendError, InputError
from burnish.scene import Look, make_lighting
from support.client_fixtures import FAKE_GPU_BACKEND_COMMAND, make_request, start_sphere_preview, wait_for_radiance


@pytest.fixture
def client(tmp_path):
    with closing(Client(FAKE_GPU_BACKEND_COMMAND, tmp_path / "backend.log")) as client:
        yield client


def test_cuda_error_restarts_backend_and_retries_pending_jobs_on_cpu(client):
    assert client.wait(client.submit(make_request())).notes == ["cuda:0"]
    with pytest.raises(InputError):
        client.wait(client.submit(make_request("bad")))
    assert (client.device_status.label, client.device_status.fallback_reason) == ("Fake GPU", "")

    gpu_process = client.start().process
    jobs = [client.submit(make_request("illegal address")), client.submit(make_request())]
    assert [client.wait(job).notes for job in jobs] == [["cpu"], ["cpu"]]
    assert gpu_process.poll() is not None
    assert client.device_status.device == "cpu"
    assert "illegal memory access" in client.device_status.fallback_reason
    assert "Traceback" in client.log.with_suffix(".gpu.log").read_text()

    cuda_request = make_request()
    cuda_request.device = "cuda"
    assert client.wait(client.submit(cuda_request)).notes == ["cpu"]


def test_gpu_crash_is_retried_once(client):
    assert client.wait(client.submit(make_request("driver crash"))).notes == ["cpu"]
    assert "exit code 9" in client.device_status.fallback_reason
    with pytest.raises(BackendError, match="stopped unexpectedly"):
        client.wait(client.submit(make_request("crash")))


def test_error_that_recurs_on_cpu_is_reported(client):
    with pytest.raises(BackendError, match=r"The backend failed \(KeyError"):
        client.wait(client.submit(make_request("bug")))
    assert client.wait(client.submit(make_request())).notes == ["cuda:0"]


def test_preview_resumes_on_cpu_with_its_environment_map(client):
    preview = start_sphere_preview(client)
    first_radiance = wait_for_radiance(client, preview, 1)
    client.look(preview, Look(2, [0, -5, 0, 1], make_lighting(0, 3), quick=True))
    np.testing.assert_allclose(wait_for_radiance(client, preview, 2), 3 * first_radiance, rtol=0.01)
    assert "launch failure" in client.device_status.fallback_reason
