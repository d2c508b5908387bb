"""The output path of each mesh."""

from collections.abc import Collection

from burnish.filenames import get_comparison_key


def assign_output_names(meshes: Collection[str]) -> dict[str, str]:
    """Each mesh's path with the suffix .glb. In a collision, a GLB keeps its stem and the other appends its format."""
    names: dict[str, str] = {}
    reserved_keys = {get_comparison_key(mesh.rpartition(".")[0]) for mesh in meshes}
    assigned_keys: set[str] = set()
    for mesh in sorted(meshes, key=lambda mesh: not mesh.lower().endswith(".glb")):
        stem, _, suffix = mesh.rpartition(".")
        if get_comparison_key(stem) in assigned_keys:
            while get_comparison_key(stem) in reserved_keys:
                stem += f"_{suffix.lower()}"
        for keys in reserved_keys, assigned_keys:
            keys.add(get_comparison_key(stem))
        names[mesh] = f"{stem}.glb"
    return names
