"""The backend of fake_backend.py on a fake GPU. The first reference's name selects a GPU failure. Run as a script."""

import argparse
import os
import sys
import time
import types

import numpy as np
from fake_backend import run_fake_engine  # a script's own directory is on sys.path, and `support` is not

from burnish.device_status import DeviceStatus
from burnish.scene import Splats
from burnish.server.server import run_server

GPU = DeviceStatus("cuda:0", "Fake GPU")


def run_engine(request, progress):
    if request.device == GPU.device:
        match request.references[0].name:
            case "illegal address":
                raise RuntimeError("CUDA error: an illegal memory access was encountered\nSearch for it.")
            case "driver crash":
                time.sleep(0.5)  # for the socket's thread to report the device
                os._exit(9)
    result = run_fake_engine(request, progress)
    result.notes = [request.device]
    return result


def get_device_status(device_name, progress):
    return DeviceStatus() if device_name == "cpu" else GPU


class FailingPreviewSession:
    """Its radiance is the environment map's times `lighting.gain`. On the GPU, its second shade request fails."""

    notes = ()
    splats = Splats([0, 0, 0], 1, np.zeros((1, 3)), np.zeros((1, 2, 3)), np.ones(1))

    def __init__(self, request, progress):
        self.is_on_gpu = request.device == GPU.device
        self.environment_source = None

    def shade_gaussians(self, shade_request):
        if self.is_on_gpu and shade_request.serial > 1:
            raise RuntimeError("CUDA error: unspecified launch failure")
        self.environment_source = shade_request.sky or self.environment_source
        return self.environment_source.pixels[0, :1] * shade_request.lighting.gain, None


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="auto")
    # The real module would import torch.
    sys.modules["burnish.relighting.preview_session"] = types.SimpleNamespace(PreviewSession=FailingPreviewSession)
    run_server(run_engine, [print], parser.parse_args().device, get_device_status)
