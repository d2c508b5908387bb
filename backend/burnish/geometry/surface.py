"""The selected meshes as one welded surface in the unit sphere. The input meshes are never modified."""

import functools
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.compute.segment_ops import relabel_consecutive, segment_mean
from burnish.errors import InputError
from burnish.geometry import topology
from burnish.job import Mesh, Slot
from burnish.rasterization.barycentrics import interpolate_positions_and_normals
from burnish.rasterization.camera import make_look_rotation, make_square_cameras
from burnish.rasterization.rasterizer import rasterize_triangles
from burnish.validation import check_meshes

WELD_STEP = 2e-6  # in radii: vertices that round to the same multiple of this are welded
MAX_MAP_SIZE = 8192  # pixels per side; a larger input map is subsampled, since it is later converted to floats
MAX_ATTRIBUTE_MAGNITUDE = 1e6  # of a UV or a normal


@dataclass(frozen=True)
class SurfaceConfig:
    crease_cosine: float = 0.77  # between face normals; a sharper edge separates two smooth patches

    # Proxy meshes. One with no more triangles than its count is not simplified. Resolutions are in cells per radius.
    proxy_triangle_count: int = 24_000
    proxy_resolutions: tuple[int, ...] = (64, 160, 400)
    coarse_proxy_triangle_count: int = 6_000
    coarse_proxy_resolutions: tuple[int, ...] = (28, 44)
    min_proxy_area_fraction: float = 0.85  # less means that thin features collapsed

    # Face orientation, by a vote among the pixels of renders from all sides.
    orientation_view_count: int = 16
    orientation_image_size: int = 192  # pixels
    winding_prior: float = 0.3  # votes per pixel for the input's winding
    min_unanimous_pixel_count: int = 6  # for a triangle to override the vote of its component
    max_enclosed_fraction: float = 0.06  # of the pixels that a triangle would cover if nothing occluded it


DEFAULT_CONFIG = SurfaceConfig()


@dataclass(frozen=True)
class Surface:
    """Triangles keep the order and the corner order of the input meshes."""

    positions: Tensor  # [V, 3] Z up, inside the unit sphere
    triangles: Tensor  # [T, 3]
    face_normals: Tensor  # [T, 3] outward
    normals: Tensor  # [T, 3, 3] outward, at each corner
    areas: Tensor  # [T]
    uvs: Tensor  # [T, 3, 2] the input's; zero where it has none
    mesh_ids: Tensor  # [T] index into the request's meshes
    slot_ids: Tensor  # [T] index into `slots`
    component_ids: Tensor  # [T] connected component within one slot
    island_ids: Tensor  # [T] UV island within a component
    patch_ids: Tensor  # [T] smooth patch within an island, bounded by creases
    enclosed_mask: Tensor  # [T] bool, whether other faces hide nearly all of the triangle from every side
    texture_mask: Tensor  # [T] bool, whether the triangle is to be textured
    slots: list[Slot]
    center: np.ndarray  # [3] a world position is center + radius * position
    radius: float
    config: SurfaceConfig = DEFAULT_CONFIG

    @property
    def device(self) -> torch.device:
        return self.positions.device

    @functools.cached_property
    def proxy_mesh(self) -> tuple[Tensor, Tensor]:
        """Positions and triangles of a level of detail for rendering many small images."""
        config = self.config
        return _simplify_mesh(
            self.positions, self.triangles, config.proxy_triangle_count, config.proxy_resolutions, config
        )

    @functools.cached_property
    def coarse_proxy_mesh(self) -> tuple[Tensor, Tensor]:
        """A coarser level of detail, for silhouettes of about 100 pixels."""
        config = self.config
        return _simplify_mesh(
            *self.proxy_mesh, config.coarse_proxy_triangle_count, config.coarse_proxy_resolutions, config
        )

    def interpolate_points(self, triangle_indices: Tensor, barycentrics: Tensor) -> tuple[Tensor, Tensor]:
        """Positions and normals [N, 3] at `barycentrics` [N, 3] in the triangles `triangle_indices` [N]."""
        positions, normals = interpolate_positions_and_normals(
            self.positions, self.triangles, self.normals, triangle_indices, barycentrics
        )
        return positions, normals

    def get_barycentrics(self, triangle_indices: Tensor, positions: Tensor) -> Tensor:
        """The inverse of `interpolate_points`."""
        to_corners = self.positions[self.triangles[triangle_indices]] - positions[:, None]
        opposite_areas = torch.linalg.cross(to_corners.roll(-1, 1), to_corners.roll(1, 1)).norm(dim=-1)
        return normalize(opposite_areas + 1e-20, p=1, dim=1, eps=1e-30)


def build_surface(
    meshes: list[Mesh], slots: list[Slot], device: torch.device, config: SurfaceConfig = DEFAULT_CONFIG
) -> Surface:
    if not meshes:
        raise InputError("There is no mesh to texture.")
    check_meshes(meshes)
    corners = np.concatenate([mesh.positions[mesh.triangles] for mesh in meshes]).astype(np.float64)  # [T, 3, 3]
    mesh_ids = np.repeat(np.arange(len(meshes)), [len(mesh.triangles) for mesh in meshes])
    slot_ids = np.concatenate([mesh.slots for mesh in meshes]).astype(np.int64)
    texture_mask = np.concatenate(
        [_get_or_default(mesh.painted, np.ones(len(mesh.triangles), bool)) for mesh in meshes]
    )
    uvs = np.concatenate([_get_or_default(mesh.uvs, np.zeros((len(mesh.triangles), 3, 2))) for mesh in meshes])
    normals = np.concatenate([_get_or_default(mesh.normals, np.zeros((len(mesh.triangles), 3, 3))) for mesh in meshes])
    uvs = _sanitize_attribute(uvs)
    normals = _sanitize_attribute(normals)

    center = (corners.min((0, 1)) + corners.max((0, 1))) / 2
    corners -= center
    radius = max(float(np.linalg.norm(corners, axis=-1).max()), 1e-100)
    corners /= radius
    area_vectors = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.linalg.norm(area_vectors, axis=1) / 2
    if not texture_mask.any():
        raise InputError(f"{meshes[0].name} has no faces selected for texturing.")
    if areas[texture_mask].sum() < 1e-12:
        raise InputError(f"{meshes[0].name} has no surface to texture: its faces have no area.")
    face_normals = area_vectors / (2 * areas[:, None]).clip(1e-30)

    weld_keys = np.column_stack([np.round(corners.reshape(-1, 3) / WELD_STEP), mesh_ids.repeat(3), slot_ids.repeat(3)])
    first_corners, vertex_indices = topology.find_unique_rows(weld_keys.astype(np.int64))
    positions = corners.reshape(-1, 3)[first_corners]
    triangles = vertex_indices.reshape(-1, 3)
    component_ids = topology.label_components(len(triangles), topology.find_adjacent_triangles(triangles))
    island_pairs = topology.find_adjacent_triangles(topology.split_by_uv(triangles, uvs)[1])
    dihedral_cosines = (face_normals[island_pairs[:, 0]] * face_normals[island_pairs[:, 1]]).sum(1)
    is_smooth = np.abs(dihedral_cosines) > config.crease_cosine

    def to_tensor(values: np.ndarray) -> Tensor:
        return torch.as_tensor(values.astype(np.float32) if values.dtype.kind == "f" else values, device=device)

    pixel_triangles, pixel_rays = _render_from_all_sides(to_tensor(positions), to_tensor(triangles), config)
    outward_signs = _compute_outward_signs(
        pixel_triangles, pixel_rays, to_tensor(face_normals), to_tensor(component_ids), config
    )
    patch_ids = topology.label_components(len(triangles), island_pairs[is_smooth])
    face_normals *= outward_signs.cpu().numpy()[:, None]
    is_missing = np.linalg.norm(normals, axis=-1, keepdims=True) < 1e-6
    if is_missing.any():
        normals = np.where(is_missing, topology.compute_smooth_normals(triangles, face_normals, areas), normals)
    normals *= np.where((normals.sum(1) * face_normals).sum(1) < 0, -1, 1)[:, None, None]
    return Surface(
        positions=to_tensor(positions),
        triangles=to_tensor(triangles),
        face_normals=to_tensor(face_normals),
        normals=normalize(to_tensor(normals), dim=-1),
        areas=to_tensor(areas),
        uvs=to_tensor(uvs),
        mesh_ids=to_tensor(mesh_ids),
        slot_ids=to_tensor(slot_ids),
        component_ids=to_tensor(component_ids),
        island_ids=to_tensor(topology.label_components(len(triangles), island_pairs)),
        patch_ids=to_tensor(patch_ids),
        enclosed_mask=_find_enclosed_triangles(pixel_triangles, to_tensor(areas), to_tensor(patch_ids), config),
        texture_mask=to_tensor(texture_mask),
        slots=[_limit_map_sizes(slot) for slot in slots],
        center=center,
        radius=radius,
        config=config,
    )


def make_fibonacci_sphere(count: int, device: torch.device) -> Tensor:
    """[count, 3] evenly distributed unit vectors."""
    index = torch.arange(count, device=device) + 0.5
    z = 1 - 2 * index / count
    azimuth = index * torch.pi * (3 - 5**0.5)
    radius = (1 - z**2).sqrt()
    return torch.stack([radius * azimuth.cos(), radius * azimuth.sin(), z], -1)


def _simplify_mesh(
    positions: Tensor, triangles: Tensor, max_triangle_count: int, resolutions: tuple[int, ...], config: SurfaceConfig
) -> tuple[Tensor, Tensor]:
    """Vertex clustering, at the first of `resolutions` that preserves thin features such as wires."""

    def compute_double_area(corners: Tensor) -> Tensor:
        return torch.linalg.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).norm(dim=1).sum()

    min_area = config.min_proxy_area_fraction * compute_double_area(positions[triangles])
    for resolution in resolutions if len(triangles) > max_triangle_count else ():
        x, y, z = ((positions + 1) * resolution).long().T
        clusters = relabel_consecutive((x * 1024 + y) * 1024 + z)
        proxy_positions = segment_mean(positions, clusters, int(clusters.max()) + 1)
        proxy_triangles = clusters[triangles]
        proxy_triangles = proxy_triangles[(proxy_triangles != proxy_triangles.roll(1, 1)).all(1)]
        if compute_double_area(proxy_positions[proxy_triangles]) > min_area:
            return proxy_positions, proxy_triangles
    return positions, triangles


def _get_or_default(values: np.ndarray | None, default: np.ndarray) -> np.ndarray:
    return default if values is None else values


def _sanitize_attribute(values: np.ndarray) -> np.ndarray:
    """Finite floats of at least single precision."""
    floats = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    return np.nan_to_num(floats, copy=False, posinf=0, neginf=0).clip(-MAX_ATTRIBUTE_MAGNITUDE, MAX_ATTRIBUTE_MAGNITUDE)


def _limit_map_sizes(slot: Slot) -> Slot:
    def subsample_map(pixels: np.ndarray | None) -> np.ndarray | None:
        if pixels is None or (stride := -(-max(pixels.shape) // MAX_MAP_SIZE)) == 1:
            return pixels
        return pixels[::stride, ::stride].copy()

    return msgspec.structs.replace(
        slot, normal_map=subsample_map(slot.normal_map), occlusion_map=subsample_map(slot.occlusion_map)
    )


def _render_from_all_sides(positions: Tensor, triangles: Tensor, config: SurfaceConfig) -> tuple[Tensor, Tensor]:
    """The triangle [P] and the view ray [P, 3] of each covered pixel."""
    size = config.orientation_image_size
    directions = make_fibonacci_sphere(config.orientation_view_count, positions.device)
    cameras = make_square_cameras(make_look_rotation(directions), size)
    screen_vertices = cameras.project(positions)
    # Every second view reverses the order of the triangles, so that of two coincident faces neither is hidden.
    index = torch.empty(len(directions), size, size, dtype=torch.int64, device=positions.device)
    index[::2], _ = rasterize_triangles(screen_vertices[::2], triangles, size, size)
    reversed_index, _ = rasterize_triangles(screen_vertices[1::2], triangles.flip(0), size, size)
    index[1::2] = torch.where(reversed_index < 0, -1, len(triangles) - 1 - reversed_index)
    views, rows, columns = (index >= 0).nonzero(as_tuple=True)
    return index[views, rows, columns], directions[views]


def _find_enclosed_triangles(
    pixel_triangles: Tensor, areas: Tensor, patch_ids: Tensor, config: SurfaceConfig
) -> Tensor:
    """[T] bool. The renders may miss a small triangle, so only its smooth patch can show that it is enclosed."""
    # Over all directions, one side of a triangle projects to a quarter of its area.
    pixels_per_area = config.orientation_view_count * (config.orientation_image_size / 2) ** 2 / 4
    pixel_counts = pixel_triangles.bincount(minlength=len(areas))
    excess = pixel_counts - config.max_enclosed_fraction * pixels_per_area * areas
    patch_excess = torch.zeros_like(excess).index_add_(0, patch_ids, excess)[patch_ids]
    return torch.minimum(excess, patch_excess) < -1


def _compute_outward_signs(
    pixel_triangles: Tensor, pixel_rays: Tensor, face_normals: Tensor, component_ids: Tensor, config: SurfaceConfig
) -> Tensor:
    """[T] -1 for triangles whose back face is visible from outside, else 1."""
    pixel_votes = -(face_normals[pixel_triangles] * pixel_rays).sum(-1).sign()
    triangle_votes = face_normals.new_zeros(len(face_normals)).index_add_(0, pixel_triangles, pixel_votes)
    pixel_counts = pixel_triangles.bincount(minlength=len(face_normals))
    biased_votes = triangle_votes + config.winding_prior * pixel_counts
    component_votes = torch.zeros_like(triangle_votes).index_add_(0, component_ids, biased_votes)[component_ids]
    is_unanimous = (pixel_counts >= config.min_unanimous_pixel_count) & (triangle_votes.abs() == pixel_counts)
    return torch.where(torch.where(is_unanimous, triangle_votes, component_votes) < 0, -1.0, 1.0)
