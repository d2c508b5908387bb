"""The preview, with the real renderer in the backend."""

import json
import shutil
import subprocess

import bpy
import gpu
import numpy as np
import pytest
import renders
from conftest import BACKEND_PYTHON
from mathutils import Vector
from scenes import add_cube, get_principled_bsdf, make_material, select_objects, summarize_blend_data

SUNRISE_HDRI = str(renders.HDRI_DIRECTORY / "sunrise.exr")


@pytest.fixture
def monkey(addon):
    """A selected, glossy mesh with a checkerboard texture, in front of a camera."""
    bpy.context.scene.burnish.detail = "150000"
    bpy.ops.mesh.primitive_monkey_add(size=3)
    bpy.ops.object.shade_smooth()
    obj = bpy.context.object
    material = make_material()
    obj.data.materials.append(material)
    image_node = material.node_tree.nodes.new("ShaderNodeTexImage")
    image_node.image = bpy.data.images.new("checkerboard", 256, 256)
    row, column = np.indices((256, 256)) // 32
    checkerboard = np.where(((row + column) % 2)[..., None], (0.8, 0.3, 0.2, 1), (0.3, 0.5, 0.8, 1))
    image_node.image.pixels.foreach_set(checkerboard.astype(np.float32).ravel())
    image_node.image.pack()
    material.node_tree.links.new(image_node.outputs[0], get_principled_bsdf(material).inputs["Base Color"])
    get_principled_bsdf(material).inputs["Roughness"].default_value = 0.35
    renders.add_camera()
    return obj


@pytest.fixture
def coarse_monkey(addon, monkey, monkeypatch):
    """Its preview has few Gaussians, for tests that do not measure image quality."""
    request = addon.preview.session.PreviewRequest
    monkeypatch.setattr(
        addon.preview.session, "PreviewRequest", lambda model, _, **options: request(model, 10_000, **options)
    )
    return monkey


def add_world(node_type=None):
    world = bpy.context.scene.world = bpy.data.worlds.new("world")
    if bpy.app.version < (5, 0):
        world.use_nodes = True
    background = world.node_tree.nodes["Background"]
    if node_type is None:
        return background
    node = world.node_tree.nodes.new(node_type)
    world.node_tree.links.new(node.outputs[0], background.inputs[0])
    return node


def get_addon_handlers(addon):
    handler_lists = (getattr(bpy.app.handlers, name) for name in dir(bpy.app.handlers))
    return [
        handler
        for registered in handler_lists
        if isinstance(registered, list)
        for handler in registered
        if addon.__name__ in handler.__module__
    ]


def test_shaders_match_backend_render(addon, monkey, tmp_path):
    scene = bpy.context.scene
    scene.view_settings.view_transform = "Standard"
    scene.burnish.hdri = SUNRISE_HDRI
    scene.burnish.rotation = 1
    scene.burnish.strength = 0.7
    bpy.ops.export_scene.gltf(filepath=str(tmp_path / "monkey.glb"))
    view = {"camera_to_world": [list(row) for row in scene.camera.matrix_world], "fov_y_degrees": 40}
    view |= {"size": renders.SIZE, "hdri": SUNRISE_HDRI, "hdri_rotation_degrees": np.degrees(1), "hdri_strength": 0.7}
    (tmp_path / "views.json").write_text(json.dumps([view]))
    command = [BACKEND_PYTHON, "-m", "burnish", "relight", "monkey.glb", "--views", "views.json", "-o", "."]
    subprocess.run(command, cwd=tmp_path, check=True)

    bpy.ops.burnish.preview()
    assert renders.compute_psnr(renders.render_preview(addon), renders.read_image_file(tmp_path / "000.png")) > 38


def test_scene_depth_occludes_gaussians(addon, monkey):
    bpy.ops.burnish.preview()
    camera = bpy.context.scene.camera
    near = camera.data.clip_start
    far = camera.data.clip_end
    distance = camera.location.length - 0.8
    full_coverage, occluded_coverage = (
        renders.render_preview(addon, depth)[..., 3].sum() for depth in (1, far / (far - near) * (1 - near / distance))
    )
    assert 0.2 < occluded_coverage / full_coverage < 0.8


def test_previewed_meshes_do_not_occlude_their_gaussians(addon, coarse_monkey):
    """The enclosing cube is almost transparent, so the blended depth is far behind the depth of its mesh."""
    enclosure = add_cube(material=make_material("Translucent"), size=3.2)
    get_principled_bsdf(enclosure.active_material).inputs["Alpha"].default_value = 0.2
    post = add_cube("Post", location=(1.8, -3, 1.5), scale=(0.1, 0.1, 2))
    select_objects(coarse_monkey, enclosure)
    bpy.ops.burnish.preview()
    expected = renders.render_preview(addon)
    np.testing.assert_array_equal(renders.render_preview(addon, occluders=[coarse_monkey, enclosure]), expected)
    occluded = renders.render_preview(addon, occluders=[coarse_monkey, enclosure, post])
    assert 0.5 < occluded[..., 3].sum() / expected[..., 3].sum() < 0.9


@pytest.mark.parametrize("gpu_backend", ["METAL", "OPENGL"])
def test_shaders_compile_without_depth_write(addon, coarse_monkey, monkeypatch, gpu_backend):
    class CreateInfoOfBlender42:
        """It has no depth_write. On Metal, gl_FragDepth is then an undeclared identifier."""

        def __init__(self):
            self.info = gpu.types.GPUShaderCreateInfo()

        def __getattr__(self, name):
            if name == "depth_write":
                raise AttributeError(name)
            return getattr(self.info, name)

        def fragment_source(self, source):
            self.info.fragment_source(
                source.replace("gl_FragDepth", "undeclared") if gpu_backend == "METAL" else source
            )

    create_shader = gpu.shader.create_from_info
    monkeypatch.setattr(addon.preview.shaders, "GPUShaderCreateInfo", CreateInfoOfBlender42)
    monkeypatch.setattr(gpu.shader, "create_from_info", lambda wrapper: create_shader(wrapper.info))
    monkeypatch.setattr(gpu.platform, "backend_type_get", lambda: gpu_backend)
    bpy.ops.burnish.preview()
    camera = bpy.context.scene.camera
    near = camera.data.clip_start
    far = camera.data.clip_end
    distances = (far, camera.location.length - 0.8, 1)  # of a wall behind, through and in front of the object
    behind, through, in_front = (
        renders.render_preview(addon, far / (far - near) * (1 - near / distance))[..., 3].mean()
        for distance in distances
    )
    assert behind > 0.08 and in_front == 0
    assert through == behind if gpu_backend == "METAL" else 0.2 < through / behind < 0.8


def test_preview_is_independent_of_distance_from_origin(addon, coarse_monkey):
    bpy.ops.burnish.preview()
    expected = renders.render_preview(addon)
    for obj in (coarse_monkey, bpy.context.scene.camera):
        obj.location += Vector((500_000, 5_000_000, 300))
    bpy.context.view_layer.update()
    assert renders.compute_psnr(renders.render_preview(addon), expected) > 40


def set_hdri_world(addon):
    bpy.context.scene.burnish.hdri = SUNRISE_HDRI
    bpy.context.scene.burnish.rotation = 2
    bpy.ops.burnish.apply_light()


def set_sky_texture_world(addon):
    add_world("ShaderNodeTexSky").sun_rotation = 2
    bpy.context.scene.view_settings.exposure = -4


def set_color_world(addon):
    add_world().inputs[0].default_value = (0.9, 0.5, 0.2, 1)
    bpy.context.scene.view_settings.look = "AgX - High Contrast"


@pytest.mark.parametrize("set_world", [set_hdri_world, set_sky_texture_world, set_color_world])
def test_preview_matches_cycles_for_world_and_view_transform(addon, monkey, set_world):
    set_world(addon)
    bpy.ops.burnish.preview()
    assert renders.compute_psnr(renders.render_preview(addon), renders.render_cycles()) > 28


def test_preview_applies_changed_view_settings_and_curves(addon, monkey):
    set_color_world(addon)
    bpy.ops.burnish.preview()
    before = renders.render_preview(addon)
    view = bpy.context.scene.view_settings
    view.view_transform = "Filmic"
    view.gamma = 0.7
    view.use_curve_mapping = True
    view.curve_mapping.curves[0].points.new(0.3, 0.1)
    view.curve_mapping.update()
    addon.preview.controller.wait_until_current()
    expected = renders.render_cycles()
    assert (
        renders.compute_psnr(renders.render_preview(addon), expected) > 28 > 24 > renders.compute_psnr(before, expected)
    )


def test_floor_extending_behind_camera_matches_cycles(addon, monkey):
    set_hdri_world(addon)
    bpy.ops.mesh.primitive_plane_add(size=40, location=(0, 0, -1.25))
    select_objects(monkey, bpy.context.object)
    bpy.ops.burnish.preview()
    assert renders.compute_psnr(renders.render_preview(addon), renders.render_cycles()) > 20


def test_depsgraph_update_without_edit_keeps_job(addon, coarse_monkey):
    bpy.ops.burnish.preview()
    job = addon.preview.controller.state.session.job
    bpy.context.view_layer.update()
    addon.preview.controller.wait_until_current()
    assert addon.preview.controller.state.session.job is job


def test_preview_reloads_modified_hdri(addon, coarse_monkey, tmp_path):
    bpy.context.scene.burnish.hdri = str(shutil.copyfile(SUNRISE_HDRI, tmp_path / "environment.exr"))
    bpy.ops.burnish.preview()
    job = addon.preview.controller.state.session.job
    initial_radiance = job.lit.radiance.astype(float)
    shutil.copyfile(renders.HDRI_DIRECTORY / "night.exr", tmp_path / "environment.exr")
    addon.preview.controller.wait_until_current()
    assert np.abs(job.lit.radiance - initial_radiance).mean() > 0.02


def test_light_settings_change_world_only_when_applied(addon, coarse_monkey):
    scene = bpy.context.scene
    add_world()
    old_world = scene.world
    scene.burnish.hdri = SUNRISE_HDRI
    bpy.ops.burnish.preview()
    job = addon.preview.controller.state.session.job
    initial_radiance = job.lit.radiance
    scene.burnish.rotation = 2
    scene.burnish.strength = 3
    addon.preview.controller.wait_until_current()
    rotated_radiance = job.lit.radiance.astype(float)
    assert np.abs(rotated_radiance / 3 - initial_radiance).mean() > 0.05
    assert scene.world == old_world and len(old_world.node_tree.nodes) == 2

    bpy.ops.burnish.apply_light()
    addon.preview.controller.wait_until_current()
    assert old_world.use_fake_user and scene.world != old_world
    assert (scene.burnish.hdri, scene.burnish.rotation, scene.burnish.strength) == ("", 0, 1)
    assert np.abs(job.lit.radiance - rotated_radiance).mean() < 0.002


def test_preview_updates_after_material_edit(addon, coarse_monkey):
    bpy.ops.burnish.preview()
    inputs = get_principled_bsdf(coarse_monkey.active_material).inputs
    inputs["Emission Color"].default_value = (0, 1, 0, 1)
    inputs["Emission Strength"].default_value = 50
    bpy.context.view_layer.update()
    addon.preview.controller.wait_until_current()
    assert addon.preview.controller.state.session.job.lit.radiance[:, 1].min() >= 50


def test_preview_reports_unsupported_nodes_and_lamps(addon, coarse_monkey):
    tree = coarse_monkey.active_material.node_tree
    tree.links.new(
        tree.nodes.new("ShaderNodeTexNoise").outputs[0],
        get_principled_bsdf(coarse_monkey.active_material).inputs["Roughness"],
    )
    bpy.ops.object.light_add()
    select_objects(coarse_monkey)
    bpy.ops.burnish.preview()
    assert addon.preview.controller.state.session.notes == ["Old is shown without its Noise Texture node."]
    assert addon.lighting.world.get_ignored_lamp_names(bpy.context.view_layer) == ["Point"]


def get_evaluated(data_block):
    return data_block.evaluated_get(bpy.context.evaluated_depsgraph_get())


def get_viewport_visibility(obj):
    """Whether EEVEE and Cycles draw the mesh, and whether Solid shading does."""
    return get_evaluated(obj).visible_camera, get_evaluated(obj.active_material).diffuse_color[3] > 0


def test_previewed_object_can_be_picked_and_selected(addon, coarse_monkey):
    floor = add_cube("Floor", location=(0, 0, -3), scale=(9, 9, 1))
    select_objects(coarse_monkey)
    bpy.ops.burnish.preview()
    context = bpy.context
    job = addon.preview.controller.state.session.job
    assert context.scene.ray_cast(context.evaluated_depsgraph_get(), (0, 0, 9), (0, 0, -1))[4] == coarse_monkey
    assert context.selected_objects == [coarse_monkey]
    for selected in ([floor], [coarse_monkey], [coarse_monkey, floor], []):
        select_objects(*selected)
        context.view_layer.update()
        addon.preview.controller.wait_until_current()
        assert set(context.selected_objects) == set(selected)
        assert addon.preview.controller.state.session.job is job
        assert get_viewport_visibility(coarse_monkey) == (False, False)
    addon.preview.controller.stop_preview()
    assert not context.selected_objects and get_viewport_visibility(coarse_monkey) == (True, True)


def test_gaussians_follow_transform_before_backend_replies(addon, coarse_monkey):
    bpy.ops.burnish.preview()
    before = renders.render_preview(addon)
    session = addon.preview.controller.state.session
    job = session.job
    bpy.ops.transform.translate(value=(0.5, 0, 0.3))
    bpy.ops.transform.rotate(value=1)
    bpy.ops.transform.resize(value=(0.8, 0.8, 0.8))
    bpy.context.view_layer.update()
    assert get_viewport_visibility(coarse_monkey) == (False, False)
    immediate = renders.render_preview(addon, wait=False)
    rebuilt = renders.render_preview(addon)
    assert session.job is not job
    immediate_error, stale_error = (np.abs(image - rebuilt)[..., 3].sum() for image in (immediate, before))
    assert immediate_error < 0.05 * rebuilt[..., 3].sum() < 0.1 * stale_error


EDITS = {
    "move one of two": lambda obj: setattr(obj.location, "x", -1),
    "deform": lambda obj: obj.modifiers.new("twist", "SIMPLE_DEFORM"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_meshes_are_drawn_while_gaussians_are_stale(addon, coarse_monkey, edit):
    select_objects(coarse_monkey, add_cube(location=(4, 0, 0)))
    bpy.ops.burnish.preview()
    EDITS[edit](coarse_monkey)
    bpy.context.view_layer.update()
    assert addon.preview.controller.state.session.motion is None
    assert get_viewport_visibility(coarse_monkey) == (True, True)
    addon.preview.controller.wait_until_current()
    np.testing.assert_array_equal(addon.preview.controller.state.session.motion, np.eye(4))
    assert get_viewport_visibility(coarse_monkey) == (False, False)


def test_objects_outside_the_preview_stay_visible(addon, coarse_monkey):
    bpy.ops.burnish.preview()
    duplicate = add_cube(material=coarse_monkey.active_material, location=(4, 0, 0))
    bpy.context.view_layer.update()
    assert get_viewport_visibility(duplicate) == (True, True) and not get_evaluated(coarse_monkey).visible_camera
    addon.preview.controller.stop_preview()

    bpy.data.objects.remove(duplicate)
    collection = bpy.data.collections.new("instanced")
    collection.objects.link(coarse_monkey)
    bpy.ops.object.collection_instance_add(collection=collection.name, location=(4, 0, 0))
    select_objects(coarse_monkey)
    bpy.ops.burnish.preview()
    assert get_viewport_visibility(coarse_monkey) == (True, True)


def test_autosave_contains_no_preview_state(addon, coarse_monkey, tmp_path):
    """An autosave runs no save handler, and neither does writing a library."""
    coarse_monkey.show_in_front = True
    bpy.ops.burnish.preview()
    bpy.data.libraries.write(str(tmp_path / "autosave.blend"), {bpy.context.scene})
    with bpy.data.libraries.load(str(tmp_path / "autosave.blend")) as (stored, loaded):
        loaded.scenes = stored.scenes
    (obj,) = (obj for obj in loaded.scenes[0].objects if obj.type == "MESH")
    assert obj != coarse_monkey and "burnish_hidden" not in obj
    assert not obj.hide_get(view_layer=loaded.scenes[0].view_layers[0])
    assert obj.visible_camera and obj.show_in_front and obj.active_material.diffuse_color[3] == 1


def test_object_removed_from_depsgraph_is_unchanged(addon, coarse_monkey):
    bpy.ops.burnish.preview()
    coarse_monkey.hide_viewport = True
    bpy.context.view_layer.update()
    assert coarse_monkey.visible_camera and coarse_monkey.active_material.diffuse_color[3] == 1


def test_obj_exported_during_preview_is_opaque(addon, coarse_monkey, tmp_path):
    material = make_material("No shader")
    material.node_tree.nodes.remove(get_principled_bsdf(material))
    select_objects(coarse_monkey, add_cube(material=material, location=(4, 0, 0)))
    bpy.ops.burnish.preview()
    bpy.ops.wm.obj_export(filepath=str(tmp_path / "scene.obj"))
    lines = (tmp_path / "scene.mtl").read_text().splitlines()
    assert [line for line in lines if line.startswith("d ")] == ["d 1.000000"] * 2


def test_mesh_hidden_by_earlier_release_is_revealed_on_load(addon, tmp_path):
    obj = add_cube()
    scene = bpy.context.scene
    for layer in (scene.view_layers[0], scene.view_layers.new("without"), scene.view_layers.new("copy")):
        obj.hide_set(True, view_layer=layer)
    obj["burnish_hidden"] = {"already": [f"{scene.name}/without"], "selected": True}
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "autosave.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "autosave.blend"))
    obj = bpy.data.objects["Cube"]
    assert [obj.hide_get(view_layer=layer) for layer in bpy.context.scene.view_layers] == [False, True, False]
    assert obj.select_get() and "burnish_hidden" not in obj


def undo_during_preview(addon):
    bpy.ops.ed.undo_push()
    bpy.ops.ed.undo_push()
    bpy.ops.ed.undo()


STOP_TRIGGERS = {
    "stop": lambda addon: bpy.ops.burnish.preview(),
    "undo": undo_during_preview,
    "delete": lambda addon: (
        bpy.data.objects.remove(bpy.data.objects["Cube"]),
        addon.preview.controller.update_preview(),
    ),
    "hide": lambda addon: (bpy.data.objects["Cube"].hide_set(True), addon.preview.controller.update_preview()),
    "disable": lambda addon: (
        setattr(bpy.data.objects["Cube"], "hide_viewport", True),
        addon.preview.controller.update_preview(),
    ),
    "crash": lambda addon: (addon.backend.get_client().start().process.kill(), wait_until_stopped(addon)),
}


def wait_until_stopped(addon):
    while addon.preview.controller.update_preview():
        pass


def assert_preview_cleaned_up(addon):
    assert addon.preview.controller.state.session is None and addon.preview.controller.state.draw_handler is None
    assert not bpy.app.timers.is_registered(addon.preview.controller.update_preview)
    if obj := bpy.data.objects.get("Suzanne"):
        assert obj.visible_get() and get_viewport_visibility(obj) == (True, True)


def test_loading_file_stops_preview(addon, coarse_monkey):
    idle_handlers = get_addon_handlers(addon)
    bpy.ops.burnish.preview()
    bpy.ops.wm.read_homefile()
    assert_preview_cleaned_up(addon)
    assert get_addon_handlers(addon) == idle_handlers


def test_unreadable_hdri_is_reported(addon, coarse_monkey):
    bpy.context.scene.burnish.hdri = __file__
    for operator in (bpy.ops.burnish.preview, bpy.ops.burnish.apply_light):
        with pytest.raises(RuntimeError, match=r"test_preview\.py (is not a readable|cannot be read)"):
            operator()
    assert_preview_cleaned_up(addon)
    assert bpy.context.scene.world is None and "test_preview.py" not in bpy.data.images


# These two come last, since each forces the next test to start a new backend.
@pytest.mark.parametrize("trigger", STOP_TRIGGERS)
def test_stop_trigger_restores_scene_and_handlers(addon, coarse_monkey, trigger):
    select_objects(coarse_monkey, add_cube(location=(4, 0, 0)))
    before = summarize_blend_data()
    idle_handlers = get_addon_handlers(addon)
    bpy.ops.burnish.preview()
    assert get_viewport_visibility(coarse_monkey) == (False, False) and get_addon_handlers(addon) != idle_handlers
    STOP_TRIGGERS[trigger](addon)
    assert_preview_cleaned_up(addon)
    assert get_addon_handlers(addon) == idle_handlers and bpy.data.objects["Suzanne"].select_get()
    assert trigger == "delete" or summarize_blend_data() == before


def test_file_saved_during_preview_has_visible_mesh(addon, coarse_monkey, tmp_path):
    bpy.ops.burnish.preview()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "saved.blend"), copy=True)
    addon.preview.controller.update_preview()
    assert get_viewport_visibility(coarse_monkey) == (False, False)
    bpy.ops.preferences.addon_disable(module=addon.__name__)
    try:
        assert_preview_cleaned_up(addon)
        assert not get_addon_handlers(addon)
        bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "saved.blend"))
        assert_preview_cleaned_up(addon)
    finally:
        bpy.ops.preferences.addon_enable(module=addon.__name__)
