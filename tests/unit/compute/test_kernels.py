import os
import subprocess
import sys

from support.paths import REPOSITORY_ROOT

SIMULATOR_SCRIPT = """
import torch
from burnish.compute.kernel import Kernel
from burnish.geometry import nearest_neighbors
from burnish.rasterization.rasterizer import rasterize_with_atomics
from support import reference_implementations as reference

Kernel.__call__ = reference.simulate_kernel
scene = (*reference.make_random_triangles(2, 5, 9, 11), 9, 11)
reference.assert_rasterization_matches(rasterize_with_atomics(*scene), *scene)

nearest_neighbors.CHUNK_SIZE = 1
samples = reference.make_sphere_points(200, 0)
queries = reference.make_sphere_points(70, 1)
indices, _ = nearest_neighbors.NearestNeighborGrid(*samples, spacing=0.3)(*queries, 2)
assert torch.equal(indices[:, 0], reference.find_nearest_reference(samples, queries, 0.3))
"""


def test_kernels_match_reference_implementations_in_cuda_simulator():
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, "-c", SIMULATOR_SCRIPT], env=environment, cwd=REPOSITORY_ROOT / "tests", check=True)
