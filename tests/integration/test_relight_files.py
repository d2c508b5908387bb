"""`burnish relight`, `burnish.relight()`, and the files that they read and write."""

import json

import numpy as np
import OpenImageIO as oiio
import pytest
import trimesh
from msgspec import to_builtins
from PIL import Image
from plyfile import PlyData
from scipy.spatial.transform import Rotation

import burnish
from burnish.cli import main
from burnish.io import read_asset
from burnish.io.environment_maps import read_environment_image
from burnish.io.model_reader import read_model
from burnish.scene import Sky
from support.hdri_fixtures import write_hdri
from support.relighting_fixtures import FRONT, make_sun_environment, make_uniform_environment, make_view


def read_hdri(path):
    return read_environment_image(Sky(path.name, str(path)))


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    box = trimesh.creation.box([1, 2, 0.5])
    material = trimesh.visual.material.PBRMaterial(
        baseColorFactor=[255, 51, 0, 255], metallicFactor=0, roughnessFactor=0.6
    )
    box.visual = trimesh.visual.TextureVisuals(material=material)
    box.export("box.glb")
    write_hdri(tmp_path / "空 sky.hdr", make_sun_environment(ambient=0.5))
    return tmp_path


def test_turntable_writes_frames_and_passes(directory):
    main(["relight", "box.glb", "--hdri", "空 sky.hdr", "-o", "out", "--size", "64", "--turntable", "4", "--passes"])
    assert len(list(directory.glob("out/*.png"))) == 4 * 5
    lit = [np.asarray(Image.open(f"out/{index:03}.png")).astype(int) for index in range(4)]
    assert not any(frame[[0, -1], :, 3].any() or frame[:, [0, -1], 3].any() for frame in lit)
    # The box is the same after half a turn, and the light stays with the camera.
    assert np.abs(lit[0] - lit[2])[lit[0][..., 3] == 255].mean() < 2 < np.abs(lit[0] - lit[1]).mean()
    expected = {"base_color": (255, 124, 0, 255), "roughness": (153, 153, 153, 255), "metallic": (0, 0, 0, 255)}
    for name, value in expected.items():
        np.testing.assert_allclose(Image.open(f"out/000_{name}.png").getpixel((32, 32)), value, atol=2)


def test_exr_is_linear_and_matches_returned_frame(directory):
    settings = {"size": 48, "strength": 20}
    (frame,) = burnish.relight("box.glb", "空 sky.hdr", **settings).frames
    (file,) = burnish.relight("box.glb", "空 sky.hdr", "out", format="exr", **settings).files
    assert frame["lit"].max() > 5
    np.testing.assert_allclose(oiio.ImageBuf(str(file)).get_pixels(), frame["lit"], rtol=0.002, atol=1e-4)


def test_stale_passes_and_ply_are_reported(directory):
    burnish.relight("box.glb", "空 sky.hdr", "out", size=16, passes=True, ply=True)
    (note,) = burnish.relight("box.glb", "空 sky.hdr", "out", size=16).notes
    assert "000_shadow.png" in note and "gaussians.ply" in note and "000.png" not in note


def test_ply_far_from_origin_keeps_precision(directory):
    offset = [500_000, 0, -4_000_000]  # Y up
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.load_mesh("box.glb"), transform=trimesh.transformations.translation_matrix(offset))
    scene.export("far.glb")
    result = burnish.relight("far.glb", "空 sky.hdr", "out", size=32, ply=True)
    ply = PlyData.read("out/gaussians.ply")
    assert len(np.unique(ply["vertex"]["y"])) > 20
    assert np.array(ply.comments[0].split()[1:], float) == pytest.approx([500_000, 4_000_000, 0], abs=0.01)
    assert "relative to" in result.notes[-1]


def test_ply_holds_2d_gaussians_on_surface(directory):
    burnish.relight("box.glb", "空 sky.hdr", "out", size=32, ply=True)
    rows = PlyData.read("out/gaussians.ply")["vertex"].data

    def get_columns(*names):
        return np.stack([rows[name] for name in names], 1)

    np.testing.assert_allclose((np.abs(get_columns(*"xyz")) - [0.5, 0.25, 1]).max(1), 0, atol=0.01)
    shortest_axes = Rotation.from_quat(get_columns("rot_0", "rot_1", "rot_2", "rot_3"), scalar_first=True).as_matrix()[
        ..., 2
    ]
    np.testing.assert_allclose(shortest_axes, get_columns("nx", "ny", "nz"), atol=1e-4)
    assert (rows["scale_2"] < rows["scale_1"] - 2).all() and rows["opacity"].min() > 3
    red, _, blue = (0.5 + 0.28209479 * get_columns("f_dc_0", "f_dc_1", "f_dc_2")).mean(0)
    assert red > 0.6 > 0.3 > blue


def test_relight_textures_untextured_mesh_from_reference(directory):
    Image.fromarray(np.random.default_rng(0).normal([40, 150, 60], 8, (256, 256, 3)).astype(np.uint8)).save("moss.png")
    trimesh.creation.box().export("bare.stl")
    result = burnish.relight("bare.stl", "空 sky.hdr", image="moss.png", size=32)
    assert result.frames[0]["lit"][16, 16, :3].argmax() == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_views_json_resolves_relative_hdri_path(directory, monkeypatch, encoding):
    entry = to_builtins(make_view(FRONT)) | {"hdri": "空 sky.hdr"}
    (directory / "views.json").write_text(json.dumps([entry, entry | {"size": 20}], ensure_ascii=False), encoding)
    monkeypatch.chdir(directory.parent)
    frames = burnish.relight(directory / "box.glb", views=directory / "views.json").frames
    assert [frame["lit"].shape for frame in frames] == [(96, 96, 4), (20, 20, 4)]
    assert frames[0]["lit"][..., 3].sum() * (2.4 / 96) ** 2 == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"size": 0}, "the size must be from 1 to 4096"),
        ({"hdri": "gone.exr"}, "gone.exr does not exist"),
        ({"hdri": "box.glb"}, "box.glb is not a readable .hdr or .exr image"),
        ({"fov": 3}, "views.json is not a list of views: Object contains unknown field `fov`"),
        ({"camera_to_world": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 5, 1]]}, "position in the last column"),
    ],
)
def test_invalid_view_is_rejected_without_output(directory, overrides, message):
    (directory / "views.json").write_text(
        json.dumps([to_builtins(make_view(FRONT)) | {"hdri": "空 sky.hdr"} | overrides])
    )
    with pytest.raises(SystemExit, match=message):
        main(["relight", "box.glb", "--views", "views.json", "-o", "out"])
    assert not (directory / "out").exists()


def test_frame_never_overwrites_input_hdri(directory):
    original = write_hdri(directory / "000.exr", make_uniform_environment()).read_bytes()
    with pytest.raises(burnish.InputError, match="is one of the inputs"):
        burnish.relight("box.glb", "000.exr", ".", size=16, format="exr")
    assert (directory / "000.exr").read_bytes() == original


@pytest.mark.parametrize(("name", "tiles"), [("wide.hdr", 0), ("wide.exr", 0), ("tiled.exr", 96)])
def test_large_hdri_is_downsampled_and_keeps_its_sun(tmp_path, name, tiles):
    pixels = np.full((1500, 3000, 3), 0.25, np.float32)
    pixels[700, 1234] = 2.0**22
    environment = read_hdri(write_hdri(tmp_path / name, pixels, tiles=tiles))
    assert environment.shape == (1024, 2048, 3)
    assert environment.mean(dtype=float) == pytest.approx(pixels.mean(dtype=float), rel=0.01)
    assert np.unravel_index(environment[..., 0].argmax(), (1024, 2048)) == (478, 842)


def test_hdri_sanitizes_nan_negative_and_infinite_pixels(tmp_path):
    pixels = make_uniform_environment(0.5)
    pixels[5, 5], pixels[9, 9], pixels[20, 20] = np.nan, -40, np.inf
    environment = read_hdri(write_hdri(tmp_path / "invalid.exr", pixels, oiio.HALF))
    np.testing.assert_allclose(
        [environment[5, 5, 0], environment[9, 9, 0], environment[20, 20, 0], environment[30, 30, 0]],
        [0.5, 0, 65504, 0.5],
        rtol=1e-3,
    )


@pytest.mark.parametrize("name", ["cut.hdr", "cut.exr"])
def test_truncated_hdri_error_names_the_file(tmp_path, name, capfd):
    path = write_hdri(tmp_path / name, np.random.default_rng(0).random((64, 128, 3), np.float32))
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(burnish.InputError, match=name):
        read_hdri(path)
    assert capfd.readouterr().err == ""


def test_obj_materials_are_read_into_model(tmp_path):
    Image.new("RGB", (2, 2), (10, 200, 30)).save(tmp_path / "green.png")
    (tmp_path / "a.mtl").write_text("newmtl red\nKd 0.8 0.1 0\nPm 1\nPr 0.2\nnewmtl green\nNs 250\nmap_Kd green.png\n")
    faces = "usemtl red\nf 1/1 2/1 3/1\nusemtl green\nf 1/1 3/1 4/1\n"
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\n{faces}")
    red, green = read_model(read_asset(tmp_path / "a.obj")).materials
    assert (red.base_color.factor, red.metallic.factor, red.roughness.factor) == ([0.8, 0.1, 0], [1], [0.2])
    assert (green.base_color.pixels[0, 0].tolist(), green.roughness.factor) == ([10, 200, 30], [0.5])


def test_stale_frames_are_reported(directory):
    assert not burnish.relight("box.glb", "空 sky.hdr", "out", size=16, turntable=3).notes
    (note,) = burnish.relight("box.glb", "空 sky.hdr", "out", size=16, turntable=2).notes
    assert "002.png" in note


def test_cancelled_turntable_writes_nothing(directory):
    def cancel_halfway(stage, fraction):
        if stage == "Relighting" and fraction > 0.9:
            raise burnish.Cancelled

    with pytest.raises(burnish.Cancelled):
        burnish.relight("box.glb", "空 sky.hdr", "out", size=16, turntable=8, progress=cancel_halfway)
    assert not (directory / "out").exists()


def test_view_accepts_dict_of_arrays_and_paths(directory):
    fields = to_builtins(make_view(FRONT)) | {"hdri": directory / "空 sky.hdr", "size": 32.0}
    fields["camera_to_world"] = np.array(fields["camera_to_world"])
    assert burnish.relight("box.glb", views=[fields]).frames[0]["lit"][16, 16, 3] == pytest.approx(1)


def test_image_path_is_rejected_as_output_directory(directory):
    with pytest.raises(burnish.InputError, match="must be a directory"):
        burnish.relight("box.glb", "空 sky.hdr", "shot.png")
