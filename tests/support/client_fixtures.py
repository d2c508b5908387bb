"""Commands that start the fake backends, and requests to send to them."""

import sys
import time
from pathlib import Path

import numpy as np

from burnish.job import Mesh, Reference, Request, Slot
from burnish.scene import Look, PreviewRequest, Sky, make_lighting
from support.relighting_fixtures import make_material, make_model, make_sphere, make_uniform_environment

FAKE_BACKEND_COMMAND = [sys.executable, str(Path(__file__).with_name("fake_backend.py"))]
FAKE_GPU_BACKEND_COMMAND = [sys.executable, str(Path(__file__).with_name("fake_gpu_backend.py"))]


def make_request(behavior="fine"):
    """behavior: a failure mode of the fake backends. Any other name succeeds."""
    mesh = Mesh("triangle", np.eye(3), np.array([[0, 1, 2]]), np.array([0]))
    return Request([mesh], [Slot("plain")], [Reference(behavior, b"content")], seed=7)


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_sphere_preview(client):
    preview = client.submit(PreviewRequest(make_model([make_sphere()], make_material()), 3000))
    environment_source = Sky("uniform", pixels=make_uniform_environment())
    client.look(preview, Look(1, [0, -5, 0, 1], make_lighting(0, 1), environment_source))
    return preview


def wait_for_radiance(client, preview, serial):
    wait_until(lambda: client.poll() or preview.outcome or (preview.lit and preview.lit.serial == serial), timeout=180)
    return preview.lit.radiance
