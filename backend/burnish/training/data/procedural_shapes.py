"""Random objects of several components: tables, cabinets, lathed objects, tools, plates and creatures."""

from typing import NamedTuple

import numpy as np
import trimesh
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from burnish.job import Mesh

Vector = np.ndarray | list[float]
CORNER_SIGNS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
QUARTER_TURN_ABOUT_X = [np.pi / 2, 0, 0]


class Component(NamedTuple):
    positions: np.ndarray  # [V, 3]
    triangles: np.ndarray  # [T, 3]


def sample_shape(rng: Generator) -> Mesh:
    """The mesh's name is its category, a key of `random_materials.MATERIAL_PRIORS`."""
    generators = [
        ("table", _make_table, 0.2),
        ("cabinet", _make_cabinet, 0.24),
        ("lathed", _make_lathed_stack, 0.22),
        ("tool", _make_tool, 0.16),
        ("plate", _make_plate, 0.09),
        ("creature", _make_creature, 0.09),
    ]
    probabilities = [probability for _, _, probability in generators]
    category, make_components, _ = generators[rng.choice(len(generators), p=probabilities)]
    components = make_components(rng)
    offsets = np.cumsum([0] + [len(component.positions) for component in components])
    positions = np.concatenate([component.positions for component in components])
    triangles = np.concatenate(
        [component.triangles + offset for component, offset in zip(components, offsets, strict=False)]
    )
    return Mesh(category, positions, triangles, np.zeros(len(triangles), int))


def _sample_log_uniform(rng: Generator, low: float, high: float, count: int = 1) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def _transform_component(component: Component, translation: Vector, axis_angle: Vector | None = None) -> Component:
    rotation = Rotation.from_rotvec(np.zeros(3) if axis_angle is None else axis_angle)
    return Component(rotation.apply(component.positions) + translation, component.triangles)


def _make_rounded_box(half_size: Vector, bevel_radius: float) -> Component:
    half_extents = np.asarray(half_size, float)
    radius = min(bevel_radius, 0.8 * half_extents.min())
    cube = trimesh.creation.box([8, 8, 8]).subdivide(iterations=3)
    grid = np.rint(cube.vertices)  # from -4 to 4; the outer two steps form the bevel
    inner = np.sign(grid) * np.choose(np.abs(grid).clip(0, 2).astype(int), [0, 0.97, 1]) * (half_extents - radius)
    outward = np.sign(grid) * (np.abs(grid) - 2).clip(0)
    return Component(inner + radius * outward / np.linalg.norm(outward, axis=1, keepdims=True), np.array(cube.faces))


def _revolve_profile(
    rng: Generator, radius: float, height: float, waviness: float, is_hollow: bool = False
) -> Component:
    """A random surface of revolution about Z, with its base at the origin."""
    t = (1 - np.cos(np.linspace(0, np.pi, 22))) / 2
    waves = sum(rng.normal(0, waviness / k**0.8) * np.cos(k * np.pi * t + rng.uniform(0, 6)) for k in (1, 2, 4, 7))
    profile = np.stack([radius * np.exp(waves), height * t], 1)
    if is_hollow:
        profile = np.concatenate([profile, profile[:5:-2] * [0.9, 1]])
    else:
        profile[:, 0] *= (np.sin(np.pi * t).clip(0) + 0.01) ** rng.choice([0, 0.05, 0.5])
    profile = np.concatenate([[[0, 0]], profile, [[0, profile[-1, 1]]]])
    mesh = trimesh.creation.revolve(profile, sections=int(rng.choice([8, 24, 32], p=[0.06, 0.47, 0.47])))
    return Component(np.array(mesh.vertices), np.array(mesh.faces))


def _make_torus(major_radius: float, minor_radius: float) -> Component:
    mesh = trimesh.creation.torus(major_radius, minor_radius, 28, 10)
    return Component(np.array(mesh.vertices), np.array(mesh.faces))


def _make_blob(rng: Generator, half_size: np.ndarray, noise_amplitude: float) -> Component:
    """A superellipsoid, displaced by random waves."""
    sphere = trimesh.creation.icosphere(3)
    frequencies = rng.normal(0, 1, (3, 12)) * _sample_log_uniform(rng, 1, 7, 12)
    amplitudes = noise_amplitude / np.linalg.norm(frequencies, axis=0).clip(2)
    log_radii = np.cos(sphere.vertices @ frequencies + rng.uniform(0, 6, 12)) @ amplitudes
    norms = np.linalg.norm(sphere.vertices, rng.choice([2, 2, 4]), axis=1)
    return Component(sphere.vertices * (np.exp(log_radii) / norms)[:, None] * half_size, np.array(sphere.faces))


def _make_table(rng: Generator) -> list[Component]:
    """Also stools, chairs and shelves. Width, depth and thicknesses are half sizes."""
    width, depth = _sample_log_uniform(rng, 0.3, 1, 2)
    height = rng.uniform(0.6, 2)
    leg_radius = _sample_log_uniform(rng, 0.015, 0.08)[0]
    thickness = _sample_log_uniform(rng, 0.012, 0.06)[0]
    bevel = _sample_log_uniform(rng, 0.003, 0.03)[0]
    leg = _revolve_profile(rng, leg_radius, height, rng.choice([0, 0.3]))
    if rng.random() < 0.6:
        leg = _transform_component(_make_rounded_box([leg_radius, leg_radius, height / 2], bevel), [0, 0, height / 2])
    leg_x = width - 1.5 * leg_radius
    leg_y = depth - 1.5 * leg_radius
    components = [_transform_component(leg, [*(signs * [leg_x, leg_y]), 0]) for signs in CORNER_SIGNS]
    slat_count = int(rng.choice([1, 1, 4, 6]))
    slat = _make_rounded_box([width, depth / slat_count * (0.93 if slat_count > 1 else 1), thickness], bevel)
    for z in np.linspace(height, 0.15 * height, rng.choice([1, 1, 2, 4] if slat_count == 1 else [1])):
        for index in range(slat_count):
            components.append(_transform_component(slat, [0, depth * ((2 * index + 1) / slat_count - 1), z]))
    rail = _make_rounded_box([width - leg_radius, 0.5 * leg_radius, leg_radius * rng.uniform(0.6, 2)], bevel)
    rail_z = height * rng.choice([0.3, 0.92])
    components += [_transform_component(rail, [0, sign * leg_y, rail_z]) for sign in (-1, 1)]
    if rng.random() < 0.3:
        backrest = _make_rounded_box([width, thickness, 0.4 * height], bevel)
        components.append(_transform_component(backrest, [0, depth, 1.4 * height]))
    return components


def _make_cabinet(rng: Generator) -> list[Component]:
    """Also doors, crates and machines: a body with front panels, handles and trim."""
    half_size = _sample_log_uniform(rng, 0.35, 1, 3) * [1, rng.choice([0.1, 0.6, 1]), 1]
    width, depth, height = half_size
    bevel = _sample_log_uniform(rng, 0.004, 0.12)[0]
    protrusion = rng.uniform(0.01, 0.04)
    column_count = rng.integers(1, 4)
    row_count = rng.integers(1, 5)
    panel_width = width / column_count * rng.uniform(0.7, 0.93)
    panel_height = height / row_count * rng.uniform(0.7, 0.93)
    panel = _make_rounded_box([panel_width, protrusion, panel_height], bevel)
    if rng.random() < 0.6:
        handle = _revolve_profile(rng, rng.uniform(0.02, 0.07), rng.uniform(0.05, 0.12), 0.4)
    else:
        handle = _make_torus(0.07, 0.015)
    components = [_make_rounded_box(half_size, bevel)]
    for column, row in np.ndindex(column_count, row_count):
        x = width * 0.93 * ((2 * column + 1) / column_count - 1)
        z = height * 0.93 * ((2 * row + 1) / row_count - 1)
        components.append(_transform_component(panel, [x, -depth, z]))
        components.append(_transform_component(handle, [x, -depth - protrusion, z], QUARTER_TURN_ABOUT_X))
    trim = _make_rounded_box([width + 1.3 * protrusion, depth + 1.3 * protrusion, rng.uniform(0.02, 0.08)], bevel)
    for relative_z in np.array([-1, 1]) * rng.choice([0.6, 1]):
        components.append(_transform_component(trim, [0, 0, relative_z * height]))
    return components[: len(components) - rng.choice([0, 2])]  # with or without the trim


def _make_lathed_stack(rng: Generator) -> list[Component]:
    """Lamps, pots, bottles and barrels."""
    components = []
    base_z = 0.0
    segment_count = rng.integers(1, 5)
    for index in range(segment_count):
        radius = _sample_log_uniform(rng, 0.08 if index else 0.3, 0.7)[0]
        height = _sample_log_uniform(rng, 0.2, 1.6)[0]
        waviness = rng.choice([0.02, 0.12, 0.35])
        is_hollow = index == segment_count - 1 and rng.random() < 0.4
        body = _revolve_profile(rng, radius, height, waviness, is_hollow)
        components.append(_transform_component(body, [0, 0, base_z]))
        for x, y, z in body.positions[rng.integers(len(body.positions), size=rng.choice([0, 0, 2, 3]))]:
            hoop = _make_torus(np.hypot(x, y) + 0.02, rng.uniform(0.01, 0.04))
            components.append(_transform_component(hoop, [0, 0, base_z + z]))
        if rng.random() < 0.25:
            handle = _make_torus(0.3 * height, 0.03)
            components.append(_transform_component(handle, [radius, 0, base_z + height / 2], QUARTER_TURN_ABOUT_X))
        base_z += 0.95 * height
    return components


def _make_tool(rng: Generator) -> list[Component]:
    """Components in a row along one axis."""
    components = []
    end_z = 0.0
    for _ in range(rng.integers(2, 6)):
        length = _sample_log_uniform(rng, 0.15, 1.2)[0]
        width, depth = _sample_log_uniform(rng, 0.025, 0.25, 2)
        selector = rng.random()
        if selector < 0.45:
            shaft = _revolve_profile(rng, width, length, rng.choice([0, 0.2]))
            component = _transform_component(shaft, [0, 0, -length / 2])
        elif selector < 0.75:
            component = _make_rounded_box([width, depth, length / 2], _sample_log_uniform(rng, 0.005, 0.08)[0])
        else:
            component = _make_blob(rng, np.array([width, depth, length / 2]), 0.2)
        is_crosswise = rng.random() < 0.25
        center_z = end_z + (not is_crosswise) * length / 2
        components.append(_transform_component(component, [0, 0, center_z], [0, is_crosswise * np.pi / 2, 0]))
        end_z += 0.9 * (width if is_crosswise else length)
    axis_angle = rng.normal(0, 1, 3) * (rng.random() < 0.7)
    return [_transform_component(component, np.zeros(3), axis_angle) for component in components]


def _make_plate(rng: Generator) -> list[Component]:
    """Medals, shields and plaques: flat, with embossed ornaments on one face."""
    thickness = rng.uniform(0.04, 0.2)
    slab = _make_rounded_box([1, rng.uniform(0.5, 1), thickness], 0.04)
    components = [slab if rng.random() < 0.4 else _make_blob(rng, np.array([1, 1, thickness]), 0.08)]
    for _ in range(rng.integers(6)):
        ornament = _make_blob(rng, np.array([*_sample_log_uniform(rng, 0.06, 0.45, 2), 0.07]), 0.3)
        components.append(_transform_component(ornament, [*rng.uniform(-0.4, 0.4, 2), 0.8 * thickness]))
    if rng.random() < 0.4:
        components.append(_make_torus(1, thickness * rng.uniform(0.5, 1.2)))
    axis_angle = [rng.choice([0, np.pi / 2], p=[0.25, 0.75]), 0, 0]
    return [_transform_component(component, np.zeros(3), axis_angle) for component in components]


def _make_creature(rng: Generator) -> list[Component]:
    """A body with mirrored pairs of limbs."""
    body = _make_blob(rng, _sample_log_uniform(rng, 0.35, 1, 3), rng.uniform(0.1, 0.35))
    components = [body]
    for _ in range(rng.integers(4)):
        limb = _make_blob(rng, _sample_log_uniform(rng, 0.07, 0.55, 3), 0.25)
        limb = _transform_component(limb, rng.choice(body.positions), rng.normal(0, 1, 3))
        components += [limb, Component(limb.positions * [-1, 1, 1], limb.triangles[:, ::-1])]
    return components
