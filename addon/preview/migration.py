"""Repairs files that an earlier release autosaved during a preview, with the previewed meshes hidden and marked."""

import bpy

# "already": the "scene/view layer" names in which the user had hidden the object; "selected": its selection state.
HIDDEN_PROPERTY = "burnish_hidden"


def reveal_marked_objects() -> None:
    for obj in [obj for obj in bpy.data.objects if HIDDEN_PROPERTY in obj]:
        marker = obj[HIDDEN_PROPERTY]
        layers = {f"{scene.name}/{layer.name}": layer for scene in obj.users_scene for layer in scene.view_layers}
        for name, layer in layers.items():
            if name not in list(marker["already"]) and obj in layer.objects.values() and obj.hide_get(view_layer=layer):
                obj.hide_set(False, view_layer=layer)
                obj.select_set(bool(marker["selected"]), view_layer=layer)
        del obj[HIDDEN_PROPERTY]
