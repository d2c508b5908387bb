"""The glTF extensions that Burnish supports, and a document's lists of the extensions that it uses."""

from burnish.errors import InputError
from burnish.io.gltf.document import Json, iterate_objects

DRACO = "KHR_draco_mesh_compression"
MESHOPT = ("EXT_meshopt_compression", "KHR_meshopt_compression")
INSTANCING = "EXT_mesh_gpu_instancing"
VISIBILITY = "KHR_node_visibility"
VARIANTS = "KHR_materials_variants"
ANIMATION_POINTER = "KHR_animation_pointer"
INTERACTIVITY = "KHR_interactivity"
SPECULAR_GLOSSINESS = "KHR_materials_pbrSpecularGlossiness"
TRANSMISSION = "KHR_materials_transmission"
UNLIT = "KHR_materials_unlit"
TEXTURE_TRANSFORM = "KHR_texture_transform"

# Each is either applied, or kept with no effect on the surface. prune.py handles every index that they hold.
KNOWN_EXTENSIONS = {
    *(DRACO, *MESHOPT, "KHR_mesh_quantization", INSTANCING),
    *(VISIBILITY, "KHR_node_hoverability", "KHR_node_selectability", ANIMATION_POINTER, INTERACTIVITY),
    *(TEXTURE_TRANSFORM, "KHR_texture_basisu", "EXT_texture_avif", "EXT_texture_webp", "MSFT_texture_dds"),
    *(VARIANTS, SPECULAR_GLOSSINESS, TRANSMISSION, UNLIT),
    *("KHR_materials_anisotropy", "KHR_materials_clearcoat", "KHR_materials_diffuse_transmission"),
    *("KHR_materials_dispersion", "KHR_materials_emissive_strength", "KHR_materials_ior"),
    *("KHR_materials_iridescence", "KHR_materials_sheen", "KHR_materials_specular", "KHR_materials_volume"),
    *("KHR_lights_punctual", "KHR_xmp", "KHR_xmp_json_ld"),
}


def check_required_extensions(content: Json, file_name: str) -> None:
    if unknown := [name for name in content.get("extensionsRequired", []) if name not in KNOWN_EXTENSIONS]:
        raise InputError(
            f"{file_name} requires the glTF extension {' and '.join(unknown)}, which Burnish does not support; "
            "export it without."
        )


def get_extension(owner: Json, name: str) -> Json:
    """Empty if `owner` does not have it."""
    return owner.get("extensions", {}).get(name) or {}


def pop_extension(owner: Json, name: str) -> Json | None:
    if name not in owner.get("extensions", {}):
        return None
    extension = owner["extensions"].pop(name)
    if not owner["extensions"]:
        del owner["extensions"]
    return extension


def find_extension_names(content: Json) -> set[str]:
    """The extensions that some object has. Others, such as KHR_mesh_quantization, are only declared."""
    tables = (owner.get("extensions") for owner in iterate_objects(content))
    return {name for table in tables if isinstance(table, dict) for name in table}


def remove_declarations(content: Json, names: set[str]) -> None:
    for key in ("extensionsUsed", "extensionsRequired"):
        if key in content:
            content[key] = [name for name in content[key] if name not in names]
