"""Sorts and draws Gaussians. The backend does all shading."""

from dataclasses import dataclass
from functools import cached_property

import gpu
import numpy as np
from gpu.types import GPUBatch, GPUFrameBuffer, GPUShader, GPUTexture
from gpu_extras.batch import batch_for_shader
from mathutils import Matrix

from burnish.job import Mesh
from burnish.scene import Splats

from . import shaders
from .shaders import BOUNDING_RADIUS

DEPTH_BIAS_PIXELS = 0.25  # for convex corners; the shader covers slopes with the nearest depth of nine pixels
SORT_KEY_SCALE = 32_000 / BOUNDING_RADIUS  # maps the bounding sphere's diameter into uint16


@dataclass
class ViewportBuffers:
    """The last frame of one viewport. It is rendered again only when the view or the radiance changes."""

    color_buffer: GPUTexture
    splat_depths: GPUTexture
    splat_framebuffer: GPUFrameBuffer
    mesh_depths: GPUTexture
    mesh_z_buffer: GPUTexture
    mesh_framebuffer: GPUFrameBuffer
    to_clip: Matrix | None = None
    draw_order: GPUTexture | None = None
    gaussian_count: int = 0
    radiance: GPUTexture | None = None


class SplatGeometry:
    """Gaussians and their meshes, packed for the GPU and for sorting. A worker thread may construct it."""

    def __init__(self, splats: Splats, meshes: list[Mesh]) -> None:
        self.splats = splats
        self.is_3d = splats.axes.shape[1] == 3
        # For each Gaussian, one texel of mean and opacity, then one for each axis.
        texels = np.zeros((len(splats.means), 1 + splats.axes.shape[1], 4), np.float32)
        texels[:, 0, :3] = splats.means
        texels[:, 0, 3] = splats.opacities
        texels[:, 1:, :3] = splats.axes
        self.texels = shaders.pack_into_rows(texels.reshape(-1, 4))
        if not self.is_3d:
            normals = np.cross(splats.axes[:, 0], splats.axes[:, 1])
            self._planes = np.vstack([normals.T, -(normals * splats.means).sum(1)])  # [4, N]
        offsets = np.cumsum([0] + [len(mesh.positions) for mesh in meshes[:-1]])
        positions = np.concatenate([mesh.positions for mesh in meshes])  # [V, 3] in world space
        triangles = np.concatenate([mesh.triangles + offset for mesh, offset in zip(meshes, offsets, strict=True)])
        self.positions = np.ascontiguousarray((positions - splats.centre) / splats.radius, np.float32)  # [V, 3]
        self.triangles = np.ascontiguousarray(triangles, np.int32)  # [T, 3]

    def sort_back_to_front(self, camera_position: np.ndarray, forward: np.ndarray) -> np.ndarray:
        """[M] indices of the Gaussians that face the homogeneous `camera_position` [4].

        The keys have 16 bits, for which NumPy uses a radix sort.
        """
        visible = np.flatnonzero(self.splats.opacities > 0 if self.is_3d else camera_position @ self._planes > 0)
        sort_keys = ((BOUNDING_RADIUS - (self.splats.means @ forward)[visible]) * SORT_KEY_SCALE).astype(np.uint16)
        return visible[sort_keys.argsort(kind="stable")]


class SplatRenderer:
    """Needs geometry, radiance and a LUT before it draws. Creates no GPU resource until the first draw."""

    def __init__(self) -> None:
        self.lut: np.ndarray | None = None
        self._viewport_buffers: dict[int, ViewportBuffers] = {}
        self._pending_uploads: dict[str, np.ndarray] = {}
        self._textures: dict[str, GPUTexture] = {}
        self._mesh_batch: GPUBatch | None = None

    def set_geometry(self, geometry: SplatGeometry) -> None:
        self.geometry = geometry
        self._pending_uploads["gaussians"] = geometry.texels
        self._mesh_batch = None
        for buffers in self._viewport_buffers.values():
            buffers.to_clip = None

    def set_radiance(self, radiance: np.ndarray) -> None:
        """radiance: [N, 3]."""
        self._pending_uploads["radiance"] = radiance

    def set_lut(self, lut: np.ndarray) -> None:
        """lut: from `view_transform.load_lut`."""
        self.lut = self._pending_uploads["lut"] = lut

    def upload_textures(self) -> None:
        if (texels := self._pending_uploads.pop("gaussians", None)) is not None:
            self._textures["gaussians"] = shaders.create_texture(texels, "RGBA32F")
        if (radiance := self._pending_uploads.pop("radiance", None)) is not None:
            self._textures["radiance"] = shaders.create_texture(shaders.pack_into_rows(radiance.reshape(-1, 1)), "R16F")
        if (lut := self._pending_uploads.pop("lut", None)) is not None:
            self._textures["lut"] = shaders.create_texture(lut, "RGBA16F")

    def draw_splats(
        self, viewport_id: int, view_matrix: np.ndarray, projection: Matrix, exposure: float, has_depth: bool = True
    ) -> None:
        """Draws into the active framebuffer, depth-tested if `has_depth`.

        view_matrix: [4, 4] from the world space in which the Gaussians were created to camera space.
        """
        self.upload_textures()
        splats = self.geometry.splats
        to_world = np.block([[splats.radius * np.eye(3), np.c_[splats.centre]], [0, 0, 0, 1]])
        to_view = np.array(view_matrix, np.float64) @ to_world
        scale = np.linalg.norm(to_view[2, :3])
        forward = -to_view[2, :3] / scale
        to_clip = np.array(projection) @ to_view
        buffers = self._ensure_buffers(viewport_id)
        if buffers.to_clip != (clip_matrix := Matrix(to_clip)):
            camera_position = np.linalg.solve(to_view, [0, 0, 0, 1] if projection[3][2] else [0, 0, 1, 0])
            order = self.geometry.sort_back_to_front(camera_position.astype(np.float32), forward.astype(np.float32))
            buffers.draw_order = shaders.create_texture(shaders.pack_into_rows(order[:, None]), "R32F")
            buffers.gaussian_count = len(order)
            buffers.to_clip = clip_matrix
            buffers.radiance = None
            self._draw_mesh_depth(buffers, forward)
        gpu.state.blend_set("ALPHA_PREMULT")
        if buffers.radiance is not self._textures["radiance"]:
            buffers.radiance = self._textures["radiance"]
            self._blend_gaussians(buffers, forward)

        shader, batch = self._compose_pass
        gpu.state.depth_test_set("LESS_EQUAL" if has_depth else "NONE")
        shader.bind()
        shader.uniform_float("to_depth", [value for row in to_clip[2:] for value in (row[:3] @ forward, row[3])])
        pixel_size = 2 / (projection[1][1] * buffers.color_buffer.height)  # in world units, where clip w is 1
        shader.uniform_float("depth_bias", (DEPTH_BIAS_PIXELS * pixel_size / scale, _estimate_rounding_error(splats)))
        shader.uniform_float("exposure", 2**exposure)
        shader.uniform_float("gaussians_are_3d", self.geometry.is_3d)
        shader.uniform_sampler("color_buffer", buffers.color_buffer)
        shader.uniform_sampler("splat_depths", buffers.splat_depths)
        shader.uniform_sampler("mesh_depths", buffers.mesh_depths)
        shader.uniform_sampler("view_lut", self._textures["lut"])
        batch.draw(shader)
        gpu.state.depth_test_set("NONE")
        gpu.state.blend_set("NONE")

    def _draw_mesh_depth(self, buffers: ViewportBuffers, forward: np.ndarray) -> None:
        shader = self._mesh_depth_shader
        depth_mask = gpu.state.depth_mask_get()
        if self._mesh_batch is None:
            attributes = {"vertex_position": self.geometry.positions}
            self._mesh_batch = batch_for_shader(shader, "TRIS", attributes, indices=self.geometry.triangles)
        with buffers.mesh_framebuffer.bind():
            gpu.state.blend_set("NONE")
            gpu.state.depth_test_set("LESS_EQUAL")
            gpu.state.depth_mask_set(True)
            buffers.mesh_framebuffer.clear(color=(BOUNDING_RADIUS, 0, 0, 0), depth=1)
            shader.bind()
            shader.uniform_float("to_clip", buffers.to_clip)
            shader.uniform_float("forward", (*forward, 0))
            self._mesh_batch.draw(shader)
            gpu.state.depth_mask_set(depth_mask)

    def _blend_gaussians(self, buffers: ViewportBuffers, forward: np.ndarray) -> None:
        shader, batch = self._splat_pass
        width, height = buffers.color_buffer.width, buffers.color_buffer.height
        with buffers.splat_framebuffer.bind():
            buffers.splat_framebuffer.clear(color=(0, 0, 0, 0))
            gpu.state.depth_test_set("NONE")
            shader.bind()
            shader.uniform_float("to_clip", buffers.to_clip)
            shader.uniform_float("frame", (width, height, buffers.gaussian_count, self.geometry.is_3d))
            shader.uniform_float("forward", (*forward, 0))
            shader.uniform_sampler("gaussians", self._textures["gaussians"])
            shader.uniform_sampler("radiance", buffers.radiance)
            shader.uniform_sampler("draw_order", buffers.draw_order)
            batch.draw_instanced(shader, instance_count=buffers.gaussian_count // shaders.QUADS_PER_INSTANCE + 1)

    def _ensure_buffers(self, viewport_id: int) -> ViewportBuffers:
        """Reallocates them when the viewport's size has changed."""
        size = tuple(gpu.state.viewport_get()[2:])
        buffers = self._viewport_buffers.get(viewport_id)
        if buffers is None or (buffers.color_buffer.width, buffers.color_buffer.height) != size:
            color_buffer = GPUTexture(size, format="RGBA16F")
            splat_depths = GPUTexture(size, format="RGBA16F")
            mesh_depths = GPUTexture(size, format="R32F")
            z_buffer = GPUTexture(size, format="DEPTH_COMPONENT32F")
            splat_framebuffer = GPUFrameBuffer(color_slots=(color_buffer, splat_depths))
            mesh_framebuffer = GPUFrameBuffer(color_slots=mesh_depths, depth_slot=z_buffer)
            buffers = self._viewport_buffers[viewport_id] = ViewportBuffers(
                color_buffer, splat_depths, splat_framebuffer, mesh_depths, z_buffer, mesh_framebuffer
            )
        return buffers

    @cached_property
    def _splat_pass(self) -> tuple[GPUShader, GPUBatch]:
        return shaders.compile_splat_shader()

    @cached_property
    def _compose_pass(self) -> tuple[GPUShader, GPUBatch]:
        return shaders.compile_compose_shader()

    @cached_property
    def _mesh_depth_shader(self) -> GPUShader:
        return shaders.compile_mesh_depth_shader()


def _estimate_rounding_error(splats: Splats) -> float:
    """How far Blender's float32 world coordinates can displace a mesh's vertex, as a fraction of `splats.radius`."""
    return float(2 * np.finfo(np.float32).eps * np.linalg.norm(splats.centre) / splats.radius)
