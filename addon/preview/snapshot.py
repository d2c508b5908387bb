"""The previewed objects as they were when a set of Gaussians was requested, and how they have moved since."""

from dataclasses import dataclass, field

import numpy as np
from bpy.types import Object

from burnish.job import Mesh

MATRIX_TOLERANCE = 1e-4  # relative, for objects that moved together; Blender's matrices are float32


@dataclass
class PoseSnapshot:
    """Holds no Blender data. Objects are identified by session_uid."""

    matrices: dict[int, np.ndarray]  # [4, 4] object to world
    meshes: list[Mesh] = field(default_factory=list)
    is_deformed: bool = False  # whether any object's geometry has changed since

    def compute_motion(self, objects: list[Object]) -> np.ndarray | None:
        """[4, 4] the invertible world transform that moves the Gaussians onto all `objects`, or None if none does."""
        matrices = read_matrices(objects)
        if self.is_deformed or matrices.keys() != self.matrices.keys():
            return None
        old, new = (np.array([source[uid] for uid in matrices]) for source in (self.matrices, matrices))  # [O, 4, 4]
        motion = np.eye(4)
        motion[:3, :3] += (new[0] - old[0])[:3, :3] @ np.linalg.pinv(old[0, :3, :3])
        motion[:3, 3] = new[0, :3, 3] - motion[:3, :3] @ old[0, :3, 3]
        errors = np.linalg.norm((motion @ old - new)[:, :3], axis=1)  # [O, 4] of each axis and of the position
        tolerances = MATRIX_TOLERANCE * np.linalg.norm(new[:, :3], axis=1)
        tolerances[:, 3] = tolerances.max()
        return motion if (errors <= tolerances).all() and np.linalg.matrix_rank(motion[:3, :3]) == 3 else None


def read_matrices(objects: list[Object]) -> dict[int, np.ndarray]:
    return {obj.session_uid: np.array(obj.matrix_world, np.float64) for obj in objects}
