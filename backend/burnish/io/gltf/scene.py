"""The triangles of a Document's scene: posed, in world space, in Blender's frame."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from burnish.io.coordinates import Y_UP_TO_Z_UP, normalize_vectors
from burnish.io.gltf.document import Document, Json
from burnish.io.gltf.extensions import INSTANCING, VISIBILITY, get_extension
from burnish.io.gltf.material_reader import get_material, get_primary_uv_mapping, read_uvs
from burnish.job import Mesh

# Primitive modes. Those of points and lines are lower, and that of fans is higher.
TRIANGLES = 4
TRIANGLE_STRIP = 5


@dataclass
class PrimitiveInstance:
    """One primitive under one node. `mesh` is the concatenation of the node's GPU instances."""

    node_index: int
    primitive_index: int  # within the node's mesh
    triangles: np.ndarray  # [T, 3] as stored
    corner_order: list[int]  # Mesh's order of the stored corners in the first instance: a mirroring transform swaps two
    mesh: Mesh  # its slots are the document's materials, and -1 for none

    def get_primitive(self, document: Document) -> Json:
        mesh_index = document.json["nodes"][self.node_index]["mesh"]
        return document.json["meshes"][mesh_index]["primitives"][self.primitive_index]

    def gather_corners(self, values: np.ndarray) -> np.ndarray:
        """[T, 3, N] at the corners of all the mesh's triangles, from a [V, N] vertex attribute."""
        instance_count = len(self.mesh.triangles) // len(self.triangles)
        return values[self.mesh.triangles % (len(self.mesh.positions) // instance_count)]


def count_visible_geometry(content: Json) -> tuple[int, int]:
    """The triangle count and vertex count over all instances, from the JSON alone."""
    triangle_count = vertex_count = 0
    for index in _find_visible_mesh_nodes(content):
        node = content["nodes"][index]
        instance_accessors = get_extension(node, INSTANCING).get("attributes", {}).values()
        instance_count = max([1, *(content["accessors"][accessor]["count"] for accessor in instance_accessors)])
        for primitive in content["meshes"][node["mesh"]]["primitives"]:
            mode = primitive.get("mode", TRIANGLES)
            position_accessor = primitive["attributes"].get("POSITION")
            if mode >= TRIANGLES and position_accessor is not None:
                corner_count = content["accessors"][primitive.get("indices", position_accessor)]["count"]
                triangle_count += instance_count * max(0, corner_count // 3 if mode == TRIANGLES else corner_count - 2)
                vertex_count += instance_count * max(0, content["accessors"][position_accessor]["count"])
    return triangle_count, vertex_count


def read_primitive_instances(document: Document) -> Iterator[PrimitiveInstance]:
    content = document.json
    nodes = content.get("nodes", [])
    world_matrices = {-1: np.eye(4)}
    for node_index, parent in _find_parents(nodes, _find_root_nodes(nodes)).items():
        world_matrices[node_index] = world_matrices[parent] @ _get_local_matrix(nodes[node_index])
    for node_index in _find_visible_mesh_nodes(content):
        node = nodes[node_index]
        instance_matrices = world_matrices[node_index] @ _read_instance_matrices(document, node)  # [I, 4, 4]
        for primitive_index, primitive in enumerate(content["meshes"][node["mesh"]]["primitives"]):
            if not len(triangles := _read_triangles(document, primitive)):
                continue
            if "skin" in node and "JOINTS_0" in primitive["attributes"]:
                attributes = primitive["attributes"]
                matrices = _compute_skinning_matrices(document, attributes, node["skin"], world_matrices)[None]
            else:
                matrices = instance_matrices[:, None]
            positions, normals, is_mirrored = _transform_vertices(document, primitive, node, matrices)
            oriented_triangles = np.where(is_mirrored[:, None, None], triangles[:, [0, 2, 1]], triangles)  # [I, T, 3]
            vertex_offsets = np.arange(len(positions), dtype=np.int32) * positions.shape[1]
            merged_triangles = (oriented_triangles + vertex_offsets[:, None, None]).reshape(-1, 3)
            uvs = read_uvs(document, primitive, get_primary_uv_mapping(get_material(document, primitive)))
            mesh = Mesh(
                name=document.get_name("nodes", node_index),
                positions=positions.reshape(-1, 3),  # float64: a node may be far from the origin
                triangles=merged_triangles,
                slots=np.full(len(merged_triangles), primitive.get("material", -1), np.int32),
                normals=None if normals is None else normals.astype(np.float32).reshape(-1, 3)[merged_triangles],
                uvs=None if uvs is None else uvs[oriented_triangles.reshape(-1, 3)],
            )
            corner_order = [0, 2, 1] if is_mirrored[0] else [0, 1, 2]
            yield PrimitiveInstance(node_index, primitive_index, triangles, corner_order, mesh)


def _find_root_nodes(nodes: list[Json]) -> list[int]:
    children = {child for node in nodes for child in node.get("children", [])}
    return [index for index in range(len(nodes)) if index not in children]


def _find_visible_mesh_nodes(content: Json) -> list[int]:
    """The scene's visible nodes that have a mesh."""
    nodes = content.get("nodes", [])
    scenes = content.get("scenes")
    roots = scenes[content.get("scene", 0)].get("nodes", []) if scenes else _find_root_nodes(nodes)
    is_visible = {-1: True}
    for index, parent in _find_parents(nodes, roots).items():
        is_visible[index] = is_visible[parent] and get_extension(nodes[index], VISIBILITY).get("visible", True)
    return [index for index, visible in is_visible.items() if index >= 0 and visible and "mesh" in nodes[index]]


def _find_parents(nodes: list[Json], roots: list[int]) -> dict[int, int]:
    """The parent of each node at or below `roots`, depth first; -1 for none. A node listed twice is visited once."""
    parents: dict[int, int] = {}
    stack = [(index, -1) for index in reversed(roots)]
    while stack:
        index, parent = stack.pop()
        if index < 0:
            raise IndexError(f"node index {index} is negative")
        if index not in parents:
            parents[index] = parent
            stack += [(child, index) for child in reversed(nodes[index].get("children", []))]
    return parents


def _get_local_matrix(node: Json) -> np.ndarray:
    """[4, 4] from the node's frame to its parent's."""
    return np.array(node["matrix"], float).reshape(4, 4).T if "matrix" in node else _compose_matrices(node, ())


def _compose_matrices(transform: Json, shape: tuple[int, ...]) -> np.ndarray:
    """[*shape, 4, 4] from the optional `translation` [*shape, 3], `rotation` [*shape, 4] and `scale` [*shape, 3]."""
    matrices = np.zeros((*shape, 4, 4))
    rotation = Rotation.from_quat(transform["rotation"]).as_matrix() if "rotation" in transform else np.eye(3)
    matrices[..., :3, :3] = rotation * np.array(transform.get("scale", [1, 1, 1]), float)[..., None, :]
    matrices[..., :3, 3] = transform.get("translation", 0)
    matrices[..., 3, 3] = 1
    return matrices


def _read_instance_matrices(document: Document, node: Json) -> np.ndarray:
    """[I, 4, 4] from each GPU instance to the node. The largest comes first, since it is the one to be textured."""
    if not (attributes := get_extension(node, INSTANCING).get("attributes")):
        return np.eye(4)[None]
    transform = {name.lower(): document.read_floats(index) for name, index in attributes.items()}
    matrices = _compose_matrices(transform, (len(next(iter(transform.values()))),))
    largest_index = int(np.linalg.norm(matrices[:, :3, :3], axis=(1, 2)).round(6).argmax())
    matrices[[0, largest_index]] = matrices[[largest_index, 0]]
    return matrices


def _read_triangles(document: Document, primitive: Json) -> np.ndarray:
    """[T, 3] int32; none for points and lines."""
    mode = primitive.get("mode", TRIANGLES)
    if mode < TRIANGLES or "POSITION" not in primitive["attributes"]:
        return np.empty((0, 3), np.int32)
    vertices = np.arange(len(document.read_accessor(primitive["attributes"]["POSITION"])), dtype=np.int32)
    if "indices" in primitive:
        vertices = vertices[document.read_accessor(primitive["indices"])[:, 0]]
    if mode == TRIANGLES:
        return vertices.reshape(-1, 3)
    i = np.arange(len(vertices) - 2)
    return vertices[np.stack([i, i + 1 + i % 2, i + 2 - i % 2] if mode == TRIANGLE_STRIP else [i + 1, i + 2, 0 * i], 1)]


def _transform_vertices(
    document: Document, primitive: Json, node: Json, matrices: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """[I, V, 3] positions and normals after morphs and [I, V or 1, 4, 4] matrices, and [I] whether those mirror."""
    attributes = primitive["attributes"]
    weights = node.get("weights", document.json["meshes"][node["mesh"]].get("weights", []))

    def read_morphed_attribute(name: str) -> np.ndarray:
        targets = zip(weights, primitive.get("targets", []), strict=False)
        offsets = (
            weight * document.read_floats(target[name]) for weight, target in targets if weight and name in target
        )
        return sum(offsets, document.read_floats(attributes[name]))

    matrices = Y_UP_TO_Z_UP @ matrices[..., :3, :]  # [I, V or 1, 3, 4]
    linear = matrices[..., :3]
    positions = (linear @ read_morphed_attribute("POSITION")[..., None])[..., 0] + matrices[..., 3]
    is_mirrored = np.sign(np.linalg.det(linear)).sum(1) < 0
    if "NORMAL" not in attributes:
        return positions, None, is_mirrored
    cofactors = np.cross(linear[..., [1, 2, 0]], linear[..., [2, 0, 1]], axis=-2)
    cofactors[is_mirrored] *= -1
    return positions, normalize_vectors((cofactors @ read_morphed_attribute("NORMAL")[..., None])[..., 0]), is_mirrored


def _compute_skinning_matrices(
    document: Document, attributes: Json, skin_index: int, world_matrices: dict[int, np.ndarray]
) -> np.ndarray:
    """[V, 4, 4] world matrix of each vertex."""
    skin = document.json["skins"][skin_index]
    joint_matrices = np.stack([world_matrices[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" in skin:
        inverse_bind_matrices = document.read_floats(skin["inverseBindMatrices"]).reshape(-1, 4, 4)  # column-major
        joint_matrices = joint_matrices @ inverse_bind_matrices[: len(joint_matrices)].swapaxes(1, 2)
    set_indices = [name.removeprefix("JOINTS_") for name in attributes if name.startswith("JOINTS_")]
    # Both are [V, influences].
    joint_indices = np.hstack([document.read_accessor(attributes[f"JOINTS_{set_index}"]) for set_index in set_indices])
    weights = np.hstack([document.read_floats(attributes[f"WEIGHTS_{set_index}"]) for set_index in set_indices])
    weights[weights.sum(1) == 0, 0] = 1  # as Blender does, bind a vertex without weights to its first joint
    return np.einsum("vi,viab->vab", weights / weights.sum(1, keepdims=True), joint_matrices[joint_indices])
