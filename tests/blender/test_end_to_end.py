"""From the installed zip, through a real backend process and the real engine, to a material."""

import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import bpy
import numpy as np
import pytest
import renders
from conftest import REPOSITORY_ROOT
from scenes import add_cube, get_principled_bsdf, get_source_node, sample_base_colors, summarize_blend_data


def make_striped_sphere():
    """An untextured sphere, and a reference image for it."""
    bpy.ops.mesh.primitive_uv_sphere_add(segments=24, ring_count=12)
    obj = bpy.context.object
    # A sphere with red and blue stripes, lit from the front.
    z, x = np.mgrid[-1.2:1.2:256j, -1.2:1.2:256j]
    n_dot_v = np.sqrt((1 - x**2 - z**2).clip(0))[..., None]
    colors = np.where(np.sin(3 * np.pi * z[..., None]) > 0, (0.8, 0.15, 0.1), (0.1, 0.2, 0.8)) * (0.6 + 0.4 * n_dot_v)
    image = bpy.data.images.new("sphere", 256, 256, alpha=True)
    image.pixels.foreach_set(np.dstack([colors, n_dot_v > 0]).astype(np.float32).ravel())
    bpy.ops.burnish.pick_reference(image=image.name)
    bpy.context.scene.burnish.size = "512"
    return obj


@pytest.fixture(scope="module")
def textured_file(installed_addon, tmp_path_factory):
    bpy.ops.wm.read_homefile(use_empty=True)
    make_striped_sphere()
    assert bpy.ops.burnish.generate() == {"FINISHED"}
    path = str(tmp_path_factory.mktemp("sphere") / "textured.blend")
    bpy.ops.wm.save_as_mainfile(filepath=path)
    return path


@pytest.fixture
def textured_sphere(textured_file):
    """The result of Generate PBR."""
    bpy.ops.wm.open_mainfile(filepath=textured_file)
    return bpy.data.objects["Sphere"]


@pytest.mark.field_report(23)
def test_generate_textures_mesh(textured_sphere):
    for name in ("Base Color", "Metallic", "Roughness"):
        texture = get_source_node(get_principled_bsdf(textured_sphere.active_material), name).image
        assert texture.packed_file and tuple(texture.size) == (512, 512)
    _, colors = sample_base_colors(textured_sphere)
    redness = colors[:, 0] - colors[:, 2]
    assert (redness > 0.2).mean() > 0.15 and (redness < -0.2).mean() > 0.15
    assert colors.max(1).min() > 0.1  # no face is left black
    assert bpy.context.scene.burnish.references[0].detected
    assert not {"torch", "numba"} & set(sys.modules)


@pytest.mark.parametrize("bake_kind", ["occlusion", "lit"])
def test_bake_matches_preview_and_renders_without_addon(installed_addon, textured_sphere, tmp_path, bake_kind):
    settings = bpy.context.scene.burnish
    renders.add_camera((2, -3, 1))
    settings.hdri = str(renders.HDRI_DIRECTORY / "forest.exr")
    settings.detail = "150000"
    settings.bake = bake_kind
    bpy.ops.burnish.preview()
    bpy.ops.burnish.apply_light()
    previewed = renders.render_preview(installed_addon)
    bpy.ops.burnish.bake()
    assert not textured_sphere.hide_get() and textured_sphere.active_material.name.endswith(
        "Lit" if bake_kind == "lit" else "Baked"
    )
    baked = renders.render_cycles()
    assert renders.compute_psnr(baked, previewed) > 25
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "sphere.blend"), copy=True)

    script = (
        "import os, bpy\n"
        "bpy.ops.wm.open_mainfile(filepath='sphere.blend')\n"
        "assert not hasattr(bpy.context.scene, 'burnish')\n"
        "bpy.context.scene.render.filepath = os.path.abspath('sphere.png')\n"
        "bpy.ops.render.render(write_still=True)"
    )
    environment = os.environ | {"BLENDER_USER_RESOURCES": str(tmp_path), "PWD": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    np.testing.assert_allclose(renders.read_image_file(tmp_path / "sphere.png"), baked, atol=1.5 / 255)


def test_generate_rejects_nan_vertex(real_addon):
    add_cube(uvs=False).data.vertices[0].co.x = float("nan")
    bpy.ops.burnish.pick_reference(image=bpy.data.images.new("reference", 256, 256).name)
    before = summarize_blend_data()
    with pytest.raises(RuntimeError, match="Cube has vertices whose position is not a number"):
        bpy.ops.burnish.generate()
    assert summarize_blend_data() == before


def test_bundled_wheel_has_extension_version(installed_addon):
    directory = Path(installed_addon.__file__).parent
    manifest = tomllib.loads((directory / "blender_manifest.toml").read_text())
    assert manifest["wheels"][0].startswith(f"./wheels/burnish-{manifest['version']}+")
    assert {Path(wheel).name.split("-")[0] for wheel in manifest["wheels"]} == {"burnish", "pyzmq", "msgspec"}


def test_zip_contains_every_module_and_shader(extension_zip):
    names = set(zipfile.ZipFile(extension_zip).namelist())
    modules = {path.relative_to(REPOSITORY_ROOT / "addon").as_posix() for path in REPOSITORY_ROOT.glob("addon/**/*.py")}
    assert {"tasks/background_main.py", "installer/backend_checks.py"} < modules < names
    assert "preview/glsl/splat.vert" in names
