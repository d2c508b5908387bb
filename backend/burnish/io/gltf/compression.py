"""Decode meshopt buffer views and Draco primitives."""

import numpy as np

from burnish.compute.memory import check_free_memory
from burnish.io.coordinates import normalize_vectors
from burnish.io.gltf.document import COMPONENT_DTYPES, Document, Json
from burnish.io.gltf.extensions import DRACO, pop_extension
from burnish.io.gltf.scene import TRIANGLES


def decode_meshopt(data: bytes, extension: Json) -> bytes:
    import meshopt

    count = extension["count"]
    stride = extension["byteStride"]
    check_free_memory("The mesh", 2 * count * stride)
    return meshopt.decode_gltf_buffer(data, count, stride, extension["mode"], extension.get("filter")).tobytes()


def decode_draco(document: Document) -> None:
    """Give each compressed primitive uncompressed accessors, unless it has them as a fallback."""
    decoded: dict[tuple[int, str], tuple[Json, Json]] = {}  # primitives may share their compressed data
    for mesh in document.json.get("meshes", []):
        for primitive in mesh["primitives"]:
            if not (extension := pop_extension(primitive, DRACO)):
                continue
            accessors = {name: primitive["attributes"].get(name) for name in extension["attributes"]}
            accessors = {name: index for name, index in accessors.items() if index is not None}
            if all("bufferView" in document.json["accessors"][index] for index in accessors.values()):
                continue
            if (key := (extension["bufferView"], str(accessors))) not in decoded:
                decoded[key] = _decode_primitive(document, extension, accessors)
            attributes, topology = decoded[key]
            primitive["attributes"].update(attributes)
            primitive.pop("indices", None)
            primitive.update(topology)


def _decode_primitive(document: Document, extension: Json, accessors: dict[str, int]) -> tuple[Json, Json]:
    """The primitive's new attributes, and its `indices` and `mode` unless it is a point cloud."""
    import DracoPy

    try:
        geometry = DracoPy.decode(document.views[extension["bufferView"]])
    except DracoPy.FileTypeException as error:
        raise ValueError("invalid Draco data") from error
    attributes = {}
    for name, index in accessors.items():
        values = geometry.get_attribute_by_unique_id(extension["attributes"][name])["data"]
        values = values.astype(COMPONENT_DTYPES[document.json["accessors"][index]["componentType"]])
        if values.dtype.kind == "f":
            _undo_quantization_error(name, values, is_only_weight_set="WEIGHTS_1" not in accessors)
        attributes[name] = document.add_attribute_like(index, values)
    if not isinstance(geometry, DracoPy.DracoMesh):
        return attributes, {}
    return attributes, {"indices": document.add_indices(np.asarray(geometry.faces)), "mode": TRIANGLES}


def _undo_quantization_error(name: str, values: np.ndarray, is_only_weight_set: bool) -> None:
    """Restore, in the [V, width] float `values`, the range or length that glTF requires of the attribute."""
    if name in ("NORMAL", "TANGENT"):
        values[:, :3] = normalize_vectors(values[:, :3])
        values[:, 3:] = np.where(values[:, 3:] < 0, -1, 1)
    elif name.startswith(("COLOR_", "WEIGHTS_")):
        values.clip(0, 1, out=values)
        if name == "WEIGHTS_0" and is_only_weight_set:
            values /= values.sum(1, keepdims=True).clip(1e-30)
