"""Everything that differs between the supported versions of Blender."""

import bpy
import gpu

NODES_ARE_OPTIONAL = bpy.app.version < (5, 0)
RELATIVE_PATH_OPTIONS = {"PATH_SUPPORTS_BLEND_RELATIVE"} if bpy.app.version >= (4, 5) else set()


def get_node_tree(owner: bpy.types.Material | bpy.types.World) -> bpy.types.NodeTree | None:
    """The node tree used for rendering, or None if `use_nodes` is off."""
    return None if NODES_ARE_OPTIONAL and not owner.use_nodes else owner.node_tree


def create_material(name: str) -> bpy.types.Material:
    return enable_nodes(bpy.data.materials.new(name))


def create_world(name: str) -> bpy.types.World:
    return enable_nodes(bpy.data.worlds.new(name))


def enable_nodes(owner: bpy.types.ID) -> bpy.types.ID:
    if NODES_ARE_OPTIONAL:
        owner.use_nodes = True
    return owner


def remove_compositor(scene: bpy.types.Scene) -> None:
    """For a copied scene. Since Blender 5 the compositor is shared, and references the original scene and its data."""
    if hasattr(scene, "compositor_effects"):
        scene.compositor_effects.clear()
    elif bpy.app.version >= (5, 0):
        scene.compositing_node_group = None


def declare_depth_write(info: gpu.types.GPUShaderCreateInfo) -> bool:
    """Returns whether the shader may write gl_FragDepth. Metal needs a declaration, which Python has since 4.5."""
    if hasattr(info, "depth_write"):
        info.depth_write("ANY")
        return True
    return gpu.platform.backend_type_get() != "METAL"


def is_directx_normal_map(normal_map: bpy.types.Node) -> bool:
    return bpy.app.version >= (5, 1) and normal_map.convention == "DIRECTX"
