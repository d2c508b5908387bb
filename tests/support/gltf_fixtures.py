"""Small glTF files, results and checks that the I/O tests share."""

import io
import itertools
import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from burnish.io import read_asset, write_result
from burnish.io.gltf.document import Document, iterate_objects
from burnish.job import Assignment, ReferenceReport, Result, TextureSet
from support.paths import REPOSITORY_ROOT

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], np.float32)  # faces glTF's +Z, Blender's -Y
TRIANGLES = np.array([[0, 1, 2], [0, 2, 3]])
# The square's two triangles, separated and rotated.
NEW_UVS = np.float32([[[0.9, 0.1], [0.9, 0.8], [0.2, 0.8]], [[0.8, 0.05], [0.1, 0.75], [0.1, 0.05]]])
VALIDATOR_SCRIPT = """
const validate = async path => {
    const report = await require("gltf-validator").validateBytes(new Uint8Array(require("fs").readFileSync(path)))
    return report.issues.messages.map(message => ({path, ...message}))
}
Promise.all(process.argv.slice(1).map(validate)).then(issues => console.log(JSON.stringify(issues.flat())))
"""


def make_square_document(**node):
    """A document with one node that holds a unit square, whose UVs cover the image upright."""
    document = Document({"asset": {"version": "2.0"}, "scene": 0, "scenes": [{"nodes": [0]}]})
    attributes = {
        "POSITION": document.add_attribute(SQUARE),
        "NORMAL": document.add_attribute(np.tile(np.float32([0, 0, 1]), (4, 1))),
        "TEXCOORD_0": document.add_attribute(np.float32([[0, 1], [1, 1], [1, 0], [0, 0]])),
    }
    document.add_item(
        "meshes", {"primitives": [{"attributes": attributes, "indices": document.add_indices(TRIANGLES)}]}
    )
    document.add_item("nodes", {"name": "square", "mesh": 0, **node})
    return document


def get_first_primitive(document):
    return document.json["meshes"][0]["primitives"][0]


def add_primitive(document, material, **attributes):
    """One more primitive in the first mesh, with the first one's attributes except for the given arrays."""
    added = {name: document.add_attribute(np.float32(values)) for name, values in attributes.items()}
    first = get_first_primitive(document)
    document.json["meshes"][0]["primitives"].append(
        {"attributes": first["attributes"] | added, "indices": first["indices"], "material": material}
    )


def declare_extensions(document):
    """List in `extensionsUsed` every extension that the document has."""
    names = {name for owner in iterate_objects(document.json) for name in owner.get("extensions", {})}
    if names:
        document.json["extensionsUsed"] = sorted(names.union(document.json.get("extensionsUsed", [])))
    return document


def add_float_accessor(document, values, accessor_type):
    """An accessor of floats that is not a vertex attribute."""
    values = np.float32(values)
    accessor = {"bufferView": document.add_view(values.tobytes()), "componentType": 5126, "type": accessor_type}
    bounds = {"min": [float(values.min())], "max": [float(values.max())]} if accessor_type == "SCALAR" else {}
    return document.add_item("accessors", accessor | {"count": len(values)} | bounds)


def make_rigged_square_document():
    """The square with its top edge skinned to a bone at +2 X, a +1 Z morph target at weight 0.5, and an animation."""
    document = make_square_document(skin=0)
    document.add_item("nodes", {"name": "root", "children": [2]})
    document.add_item("nodes", {"name": "bone", "translation": [2, 1, 0]})
    document.json["scenes"][0]["nodes"].append(1)
    bind_matrices = np.stack([np.eye(4)] * 2)
    bind_matrices[1, 3, 1] = -1
    document.add_item(
        "skins", {"joints": [1, 2], "inverseBindMatrices": add_float_accessor(document, bind_matrices, "MAT4")}
    )
    attributes = get_first_primitive(document)["attributes"]
    attributes["JOINTS_0"] = document.add_attribute(np.uint8([[0, 0, 0, 0]] * 2 + [[1, 0, 0, 0]] * 2))
    attributes["WEIGHTS_0"] = document.add_attribute(np.uint8([[255, 0, 0, 0]] * 4), normalized=True)
    get_first_primitive(document)["targets"] = [{"POSITION": document.add_attribute(np.float32([[0, 0, 1]] * 4))}]
    document.json["meshes"][0]["weights"] = [0.5]
    times = add_float_accessor(document, [0, 1], "SCALAR")
    values = add_float_accessor(document, [[2, 1, 0]] * 2, "VEC3")
    channel = {"sampler": 0, "target": {"node": 2, "path": "translation"}}
    document.add_item(
        "animations", {"name": "wave", "samplers": [{"input": times, "output": values}], "channels": [channel]}
    )
    return document


def encode_test_png(pixels):
    file = io.BytesIO()
    Image.fromarray(np.uint8(pixels)).save(file, "PNG")
    return file.getvalue()


def save_glb(document, path):
    path.write_bytes(document.to_glb())
    return path


def make_random_result(*assignments, size=16):
    """A result with different random maps in each texture set."""
    assignments = [Assignment(np.int32(sets), uvs) for sets, uvs in assignments]
    rng = np.random.default_rng(0)
    sets = [
        TextureSet(*(rng.integers(0, 256, (size, size, *depth), np.uint8) for depth in ([3], [], [])))
        for _ in range(max(assignment.texture_sets.max() for assignment in assignments) + 1)
    ]
    return Result(sets, assignments, [ReferenceReport("image", "same", "this object")])


def assert_valid_gltf(*paths):
    """Skips without the Khronos validator, so call it last."""
    if not (shutil.which("node") and (REPOSITORY_ROOT / "node_modules/gltf-validator").exists()):
        pytest.skip("needs Node.js and the Khronos validator, which `./run test` installs")
    output = subprocess.run(
        ["node", "-e", VALIDATOR_SCRIPT, *paths], cwd=REPOSITORY_ROOT, check=True, capture_output=True
    ).stdout
    assert [issue for issue in json.loads(output) if issue["severity"] == 0] == []


class GlbWriter:
    """Writes synthetic results into one directory, so that one run of the validator checks them all."""

    def __init__(self, directory):
        self.directory = directory
        self.counter = itertools.count()
        self.outputs = []

    def read_document(self, document):
        return read_asset(save_glb(declare_extensions(document), self.directory / f"input_{next(self.counter)}.glb"))

    def write_asset(self, asset, result):
        """Returns the written GLB as an asset."""
        self.outputs.append(self.directory / f"output_{next(self.counter)}.glb")
        write_result(asset, result, self.outputs[-1])
        return read_asset(self.outputs[-1])


def provide_writer(tmp_path_factory):
    """The body of a module's `writer` fixture."""
    writer = GlbWriter(tmp_path_factory.mktemp("glb"))
    yield writer
    assert_valid_gltf(*writer.outputs)
