"""Splits a Result by the primitives of the document that it was generated for."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from burnish.io.gltf.scene import PrimitiveInstance
from burnish.job import Result


@dataclass
class Submesh:
    """The faces of one primitive instance that are assigned one texture set."""

    instance: PrimitiveInstance
    face_mask: np.ndarray  # [T] bool, over `instance.triangles`
    texture_set: int  # -1 if the faces keep their material
    new_uvs: np.ndarray | None  # [F, 3, 2] for those faces, in the stored corner order

    @property
    def triangles(self) -> np.ndarray:
        return self.instance.triangles[self.face_mask]

    def get_cache_key(self) -> tuple[int, int, bytes, bytes]:
        uvs = b"" if self.new_uvs is None else self.new_uvs.tobytes()
        return self.instance.primitive_index, self.texture_set, self.face_mask.tobytes(), uvs


def iterate_submeshes(instances: list[list[PrimitiveInstance]], result: Result) -> Iterator[Submesh]:
    for group, assignment in zip(instances, result.assignments, strict=True):
        end = 0
        for instance in group:
            rows = slice(end, end + len(instance.triangles))  # of its first GPU instance
            set_indices = assignment.texture_sets[rows]
            end += len(instance.mesh.triangles)
            for texture_set in np.unique(set_indices).tolist():
                face_mask = set_indices == texture_set
                uvs = assignment.new_uvs
                uvs = None if uvs is None or texture_set < 0 else uvs[rows][face_mask][:, instance.corner_order]
                yield Submesh(instance, face_mask, texture_set, uvs)
