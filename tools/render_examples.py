"""Render the Cycles examples that the networks and the probes are trained on.

    python tools/render_examples.py ASSETS OUT

Needs the same Python environment as benchmarks/referee.py, with bpy. ASSETS holds train/*.glb, materials/*/ and
hdris/*.hdr. Existing output files are skipped, so a run can be resumed.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import sys
import zlib
from pathlib import Path

import bpy
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from blender_scene import BlenderScene
from referee import compute_white_balance, sample_view

IMAGE_SIZE = 448
RENDER_SAMPLE_COUNT = 10
MATERIAL_SAMPLE_COUNT = 3

# An output file is SHAPE/VARIANT.npz. These names are a file format: they seed the renders, and training reads them.
ARTIST_VARIANT = "own"  # an asset with its artist's materials
PER_COMPONENT_VARIANT = "parted"  # an asset with a random material per connected component
PER_OBJECT_VARIANT = "dressed"  # a lathed shape with a random material per object
LATHED_SHAPE_PREFIX = "turned"
VIEW_COUNTS = {ARTIST_VARIANT: 6, PER_COMPONENT_VARIANT: 1, PER_OBJECT_VARIANT: 2}
LATHED_SHAPE_COUNT = 60
# From a stored pass to the Principled BSDF inputs that it shows. The render itself is stored as "lit".
MATERIAL_PASSES = {"albedo": ["Base Color"], "finish": ["Metallic", "Roughness", "Transmission Weight"]}

METAL_REFLECTANCES = [
    (0.56, 0.57, 0.58),  # steel
    (0.9, 0.91, 0.92),  # aluminum
    (0.78, 0.6, 0.3),  # brass
    (1, 0.76, 0.33),  # gold
    (0.93, 0.55, 0.42),  # copper
    (0.45, 0.29, 0.14),  # bronze
    (0.17, 0.17, 0.18),  # dark iron
]
PALETTE_PROBABILITIES = [0.5, 0.3, 0.2]
SIZE_BUCKET_COUNT = 101  # components are hashed by their triangle count


def write_lathed_shape(path: Path, rng: np.random.Generator) -> None:
    """Write a stack of surfaces of revolution, such as a lamp, a vase or a bottle."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    segment_count = 40
    ring_count = 24
    angles = np.arange(segment_count) * 2 * math.pi / segment_count
    t = (1 - np.cos(np.linspace(0, math.pi, ring_count))) / 2
    quads = []
    for ring_start in range(0, (ring_count - 1) * segment_count, segment_count):
        for segment in range(segment_count):
            corner = ring_start + segment
            next_corner = ring_start + (segment + 1) % segment_count
            quads.append([corner, next_corner, next_corner + segment_count, corner + segment_count])
    base_z = 0.0
    for _ in range(rng.integers(2, 5)):
        height = rng.uniform(0.3, 1.4)
        waves = sum(rng.normal(0, 0.35 / k) * np.cos(k * math.pi * t + rng.uniform(0, 6)) for k in (1, 2, 4))
        radii = rng.uniform(0.2, 0.7) * np.exp(waves) * np.sin(math.pi * t).clip(0) ** rng.choice([0.05, 0.5])
        positions = [
            (radius * math.cos(angle), radius * math.sin(angle), base_z + height * relative_z)
            for radius, relative_z in zip(radii, t, strict=True)
            for angle in angles
        ]
        mesh = bpy.data.meshes.new("part")
        mesh.from_pydata(positions, [], quads)
        mesh.shade_smooth()
        bpy.context.scene.collection.objects.link(bpy.data.objects.new("part", mesh))
        base_z += 0.95 * height
    bpy.ops.export_scene.gltf(filepath=str(path))


def make_random_material(
    texture_directories: list[Path], extent: float, glass_weight: float, rng: np.random.Generator
) -> bpy.types.Material:
    """extent: the size of the object; glass_weight: the probability of glass, relative to all other materials."""
    material = bpy.data.materials.new("random")
    nodes = material.node_tree.nodes
    links = material.node_tree.links
    inputs = next(node for node in nodes if node.type == "BSDF_PRINCIPLED").inputs
    mapping = nodes.new("ShaderNodeMapping")
    mapping.inputs["Scale"].default_value = [rng.uniform(1, 3) / extent] * 3
    links.new(nodes.new("ShaderNodeNewGeometry").outputs["Position"], mapping.inputs[0])

    def connect_texture(input_name: str, path: Path) -> None:
        if path.exists():
            texture = nodes.new("ShaderNodeTexImage")
            texture.image = bpy.data.images.load(str(path))
            texture.projection = "BOX"
            texture.projection_blend = 0.2
            texture.image.colorspace_settings.is_data = input_name != "Base Color"
            links.new(mapping.outputs[0], texture.inputs[0])
            links.new(texture.outputs[0], inputs[input_name])

    probabilities = np.array([0.56, 0.16, 0.28, glass_weight]) / (1 + glass_weight)
    category = rng.choice(["textured", "paint", "metal", "glass"], p=probabilities)
    if category == "textured":
        weights = np.array(
            [3.0 if "wood" in path.name.lower() or "Metal" in path.name else 1.0 for path in texture_directories]
        )
        directory = texture_directories[rng.choice(len(texture_directories), p=weights / weights.sum())]
        for input_name, stem in [("Base Color", "basecolor"), ("Roughness", "roughness"), ("Metallic", "metallic")]:
            connect_texture(input_name, directory / f"{stem}.jpg")
    elif category == "paint":
        inputs["Base Color"].default_value = (*(rng.uniform(0.15, 0.95) * rng.uniform(rng.random(), 1, 3)) ** 2.2, 1)
        inputs["Roughness"].default_value = rng.uniform(0.15, 0.9)
    elif category == "metal":
        reflectance = np.array(METAL_REFLECTANCES[rng.integers(len(METAL_REFLECTANCES))])
        inputs["Base Color"].default_value = (*reflectance * rng.uniform(0.4, 1), 1)
        inputs["Metallic"].default_value = 1
        inputs["Roughness"].default_value = rng.uniform(0.1, 0.55)
    else:
        inputs["Base Color"].default_value = (1, 1, 1, 1)
        inputs["Transmission Weight"].default_value = 1
        inputs["Roughness"].default_value = 0.03
        if rng.random() < 0.6:  # thin-walled glass: Fresnel reflection without refraction
            mix = nodes.new("ShaderNodeMixShader")
            layer_weight = nodes.new("ShaderNodeLayerWeight")
            layer_weight.inputs["Blend"].default_value = rng.uniform(0.25, 0.5)
            glossy = nodes.new("ShaderNodeBsdfAnisotropic")
            glossy.inputs["Roughness"].default_value = 0.03
            links.new(layer_weight.outputs["Fresnel"], mix.inputs[0])
            links.new(nodes.new("ShaderNodeBsdfTransparent").outputs[0], mix.inputs[1])
            links.new(glossy.outputs[0], mix.inputs[2])
            links.new(mix.outputs[0], next(node for node in nodes if node.type == "OUTPUT_MATERIAL").inputs[0])
    return material


def compute_component_sizes(mesh: bpy.types.Mesh) -> np.ndarray:
    """[T] the triangle count of each triangle's connected component, which is the same for copies of a component."""
    positions = np.array([vertex.co for vertex in mesh.vertices]).round(5)
    _, welded_indices = np.unique(positions, axis=0, return_inverse=True)
    triangles = welded_indices.reshape(-1)[np.array([polygon.vertices[:3] for polygon in mesh.polygons])]
    edges = (triangles[:, :2].reshape(-1), triangles[:, 1:].reshape(-1))
    _, vertex_labels = connected_components(coo_array((np.ones(len(edges[0])), edges), (len(welded_indices),) * 2))
    labels = vertex_labels[triangles[:, 0]]
    return np.bincount(labels)[labels]


def assign_random_materials(
    scene: BlenderScene,
    texture_directories: list[Path],
    glass_weight: float,
    per_component: bool,
    rng: np.random.Generator,
) -> None:
    """Give each object, or each of its connected components, a material from a small random palette."""
    palette = [
        make_random_material(texture_directories, scene.max_extent, glass_weight, rng) for _ in PALETTE_PROBABILITIES
    ]
    for index, obj in enumerate(scene.mesh_objects):
        obj.data.materials.clear()
        for material in palette if per_component else [palette[index % len(palette)]]:
            obj.data.materials.append(material)
        if per_component:
            bucket_materials = rng.choice(len(palette), SIZE_BUCKET_COUNT, p=PALETTE_PROBABILITIES)
            material_indices = bucket_materials[compute_component_sizes(obj.data) % SIZE_BUCKET_COUNT]
            obj.data.polygons.foreach_set("material_index", material_indices.tolist())


def render_views(
    scene: BlenderScene, hdris: list[Path], view_count: int, output_path: Path, rng: np.random.Generator
) -> None:
    views = [
        sample_view(scene, rng, rng.uniform(-110, 110), rng.uniform(-5, 45), rng.uniform(15, 50), IMAGE_SIZE, hdris)
        for _ in range(view_count)
    ]
    passes: dict[str, list[np.ndarray]] = {key: [] for key in ("lit", *MATERIAL_PASSES)}
    for view in views:
        scene.set_view(view)
        passes["lit"].append(scene.render_image(RENDER_SAMPLE_COUNT, denoise=True) * compute_white_balance(view))
    for key, bsdf_inputs in MATERIAL_PASSES.items():
        scene.emit_bsdf_inputs(*bsdf_inputs)
        for view in views:
            scene.set_view(view)
            passes[key].append(scene.render_image(MATERIAL_SAMPLE_COUNT))
    arrays = {key: np.stack(frames).astype(np.float16) for key, frames in passes.items()}
    np.savez_compressed(output_path, views=json.dumps([dataclasses.asdict(view) for view in views]), **arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", type=Path)
    parser.add_argument("output_directory", type=Path)
    args = parser.parse_args()
    assets_directory = args.assets.resolve()
    hdris = sorted(assets_directory.glob("hdris/*.hdr"))
    texture_directories = sorted(assets_directory.glob("materials/*"))
    asset_names = [path.stem for path in sorted(assets_directory.glob("train/*.glb"))]
    jobs = [(name, variant) for variant in (ARTIST_VARIANT, PER_COMPONENT_VARIANT) for name in asset_names]
    jobs += [(f"{LATHED_SHAPE_PREFIX}{index:02}", PER_OBJECT_VARIANT) for index in range(LATHED_SHAPE_COUNT)]
    for name, variant in jobs:
        directory = args.output_directory.resolve() / name
        output_path = directory / f"{variant}.npz"
        if output_path.exists():
            continue
        directory.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(zlib.crc32(f"{name}/{variant}".encode()))
        mesh_path = directory / "mesh.glb"
        is_lathed = name.startswith(LATHED_SHAPE_PREFIX)
        if is_lathed:
            write_lathed_shape(mesh_path, rng)
        scene = BlenderScene(mesh_path if is_lathed else assets_directory / "train" / f"{name}.glb")
        if variant == ARTIST_VARIANT:
            scene.export_geometry(mesh_path)
        else:
            glass_weight = 0.4 if is_lathed else 0.04
            assign_random_materials(scene, texture_directories, glass_weight, variant == PER_COMPONENT_VARIANT, rng)
        render_views(scene, hdris, VIEW_COUNTS[variant], output_path, rng)


if __name__ == "__main__":
    main()
