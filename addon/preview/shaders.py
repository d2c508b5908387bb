"""Compiles the GLSL in shaders/, and creates the textures and batches that it reads."""

from pathlib import Path

import gpu
import numpy as np
from gpu.types import GPUBatch, GPUShader, GPUShaderCreateInfo, GPUStageInterfaceInfo, GPUTexture
from gpu_extras.batch import batch_for_shader

from burnish import splat_constants

from .. import compat
from . import view_transform

DATA_TEXTURE_WIDTH = 4096  # a long array is stored as a texture of this width
QUADS_PER_INSTANCE = 1024
BOUNDING_RADIUS = 1.1  # 3D Gaussians extend slightly beyond the unit sphere
WINDOW_DEPTH_BIAS = 4 / 2**24  # four steps of the viewport's depth buffer
# Shared with the backend's rasterizers.
SHARED_CONSTANTS = (
    "LOW_PASS_VARIANCE",
    "MIN_ALPHA",
    "SLOPE_BIAS",
    "MAX_FRUSTUM_RATIO",
    "PIXEL_FILTER_WEIGHT",
    "OPAQUE_OPTICAL_DEPTH",
    "LOW_PASS_VARIANCE_3D",
    "MIN_ALPHA_3D",
)


def compile_splat_shader() -> tuple[GPUShader, GPUBatch]:
    info = _make_shader_info("splat", ["gaussians", "radiance", "draw_order"], ["blended_color", "blended_depth"])
    info.vertex_in(0, "VEC3", "corner")
    info.push_constant("MAT4", "to_clip")
    info.push_constant("VEC4", "frame")
    info.push_constant("VEC4", "forward")
    interface = GPUStageInterfaceInfo("burnish_splat")
    interface.smooth("VEC4", "footprint")
    interface.flat("VEC4", "radiance_depth")
    info.vertex_out(interface)
    shader = gpu.shader.create_from_info(info)
    corners = [(x, y, quad) for quad in range(QUADS_PER_INSTANCE) for y in (-1, 1) for x in (-1, 1)]
    triangles = [[4 * quad + k for k in half] for quad in range(QUADS_PER_INSTANCE) for half in ((0, 1, 2), (2, 1, 3))]
    return shader, batch_for_shader(shader, "TRIS", {"corner": corners}, indices=triangles)


def compile_compose_shader() -> tuple[GPUShader, GPUBatch]:
    info = _make_shader_info("compose", ["color_buffer", "splat_depths", "mesh_depths", "view_lut"], ["output_color"])
    info.vertex_in(0, "VEC2", "corner")
    info.push_constant("VEC4", "to_depth")
    info.push_constant("VEC2", "depth_bias")
    info.push_constant("FLOAT", "exposure")
    info.push_constant("FLOAT", "gaussians_are_3d")
    interface = GPUStageInterfaceInfo("burnish_compose")
    interface.smooth("VEC2", "screen_uv")
    info.vertex_out(interface)
    info.define("WRITES_DEPTH", str(int(compat.declare_depth_write(info))))
    shader = gpu.shader.create_from_info(info)
    return shader, batch_for_shader(shader, "TRIS", {"corner": [(0, 0), (2, 0), (0, 2)]})


def compile_mesh_depth_shader() -> GPUShader:
    info = _make_shader_info("mesh_depth", [], ["mesh_depth"])
    info.vertex_in(0, "VEC3", "vertex_position")
    info.push_constant("MAT4", "to_clip")
    info.push_constant("VEC4", "forward")
    interface = GPUStageInterfaceInfo("burnish_mesh_depth")
    interface.smooth("FLOAT", "view_depth")
    info.vertex_out(interface)
    return gpu.shader.create_from_info(info)


def pack_into_rows(values: np.ndarray) -> np.ndarray:
    """Texels [M, C] as the zero-padded rows [H, DATA_TEXTURE_WIDTH, C] of a texture."""
    rows = np.zeros((len(values) // DATA_TEXTURE_WIDTH + 1, DATA_TEXTURE_WIDTH, values.shape[1]), np.float32)
    rows.reshape(-1, values.shape[1])[: len(values)] = values
    return rows


def create_texture(pixels: np.ndarray, texture_format: str) -> GPUTexture:
    """pixels: [H, W, C] float32."""
    data = gpu.types.Buffer("FLOAT", pixels.size, pixels.ravel())
    return GPUTexture((pixels.shape[1], pixels.shape[0]), format=texture_format, data=data)


def _make_shader_info(name: str, samplers: list[str], outputs: list[str]) -> GPUShaderCreateInfo:
    info = GPUShaderCreateInfo()
    source_directory = Path(__file__).with_name("glsl")
    constants = {
        "DATA_TEXTURE_WIDTH": DATA_TEXTURE_WIDTH,
        "QUADS_PER_INSTANCE": QUADS_PER_INSTANCE,
        "BOUNDING_RADIUS": BOUNDING_RADIUS,
        "WINDOW_DEPTH_BIAS": WINDOW_DEPTH_BIAS,
        **{name: getattr(splat_constants, name) for name in SHARED_CONSTANTS},
        "LUT_SIZE": view_transform.LUT_SIZE,
        "LUT_TOE": view_transform.LUT_TOE,
        "LUT_STEPS_PER_STOP": view_transform.LUT_STEPS_PER_STOP,
    }
    for constant, value in constants.items():
        info.define(constant, repr(value))
    for slot, sampler in enumerate(samplers):
        info.sampler(slot, "FLOAT_2D", sampler)
    for slot, output in enumerate(outputs):
        info.fragment_out(slot, "VEC4", output)
    info.vertex_source((source_directory / f"{name}.vert").read_text(encoding="utf-8"))
    info.fragment_source((source_directory / f"{name}.frag").read_text(encoding="utf-8"))
    return info
