"""Input past the limits is rejected from its counts, and input at the limits is not."""

import io
import struct
import tracemalloc
import zlib
from contextlib import contextmanager

import numpy as np
import OpenImageIO as oiio
import pytest
import torch
import trimesh
from PIL import Image

import burnish
from burnish import limits
from burnish.baking.uv_layout import UvLayout
from burnish.compute import memory
from burnish.errors import InputError
from burnish.geometry.surface import build_surface
from burnish.io import read_asset
from burnish.io.environment_maps import read_environment_image
from burnish.io.images import decode_image, open_8_bit_image
from burnish.job import Reference, Request, Slot
from burnish.reference.sizing import compute_reference_side_length
from burnish.scene import Sky
from burnish.texturing.memory_estimate import check_memory_budget
from burnish.validation import check_request
from support.gltf_fixtures import get_first_primitive, make_square_document, save_glb
from support.texturing_fixtures import make_box_mesh, replace_fields, run_texturing

TRIANGLE_LIMIT_MESSAGE = "has more than 6,000,000 triangles; decimate it"
SIZE_16K = 16_384
pytestmark = pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # as decode.py does


@contextmanager
def assert_rejected_early(message, megabytes=5):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()


def make_repeated_mesh(count):
    """A mesh of that many triangles, which takes no memory."""
    triangles = np.broadcast_to(np.int8([0, 1, 2]), (count, 3))
    return replace_fields(make_box_mesh(), triangles=triangles, slots=np.broadcast_to(np.int8(0), count), uvs=None)


def make_png_header(width, height, depth=8):
    """A PNG that is complete except for its pixels."""
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b""),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def make_exr_header(path, width, height):
    output = oiio.ImageOutput.create(str(path))
    output.open(str(path), oiio.ImageSpec(width, height, 3, oiio.HALF))
    output.close()
    return path.read_bytes() + bytes(2**21)  # or OpenImageIO would itself call the header implausible


def test_triangle_limit_accepts_five_million_and_sums_all_meshes():
    assert check_request(Request([make_repeated_mesh(5_000_000)], [Slot("slot")], [])) is None
    with assert_rejected_early(f"The selection {TRIANGLE_LIMIT_MESSAGE}"):
        run_texturing([make_repeated_mesh(3_000_001)] * 2, [Reference("unread", b"")])


def test_triangle_limit_counts_gltf_instances(tmp_path):
    document = make_square_document()
    document.json["accessors"][get_first_primitive(document)["indices"]]["count"] = 3 * 70_000
    document.json["nodes"] *= 100
    document.json["scenes"][0]["nodes"] = list(range(100))
    with assert_rejected_early(f"forest.glb {TRIANGLE_LIMIT_MESSAGE}"):
        read_asset(save_glb(document, tmp_path / "forest.glb"))


def test_gltf_cannot_declare_excessive_memory_or_time(tmp_path):
    document = make_square_document()
    document.json["accessors"][get_first_primitive(document)["attributes"]["NORMAL"]] = {
        "componentType": 5126,
        "type": "VEC3",
        "count": 10**11,
    }
    with assert_rejected_early("needs at least .* GB of memory"):
        read_asset(save_glb(document, tmp_path / "a.glb"))

    document = make_square_document()
    document.json["nodes"] += [{"children": [child, child]} for child in range(60)]  # 2**60 paths to the square
    document.json["scenes"][0]["nodes"] = [60]
    assert len(read_asset(save_glb(document, tmp_path / "b.glb")).meshes[0].triangles) == 2


@pytest.mark.parametrize(
    ("count", "declared_count", "message"),
    [(b"face 12", b"face 6000001", TRIANGLE_LIMIT_MESSAGE), (b"vertex 8", b"vertex 900000000", "cut")],
)
def test_ply_is_rejected_from_its_header(tmp_path, count, declared_count, message):
    (tmp_path / "a.ply").write_bytes(trimesh.creation.box().export(file_type="ply").replace(count, declared_count))
    with assert_rejected_early(message):
        read_asset(tmp_path / "a.ply")


@pytest.mark.parametrize("file_format", ["obj", "stl", "stl_ascii", "ply", "glb"])
def test_every_reader_counts_triangles_exactly(tmp_path, monkeypatch, file_format):
    path, quads = tmp_path / f"a.{file_format[:3]}", "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n" + "f 1 2 3 4 # a b\r\n" * 6
    path.write_text(quads) if file_format == "obj" else trimesh.creation.box().export(path, file_type=file_format)
    monkeypatch.setattr("burnish.io.obj.COUNT_CHUNK_SIZE", 20)
    monkeypatch.setattr(limits, "MAX_TRIANGLE_COUNT", 12)
    assert len(read_asset(path).meshes[0].triangles) == 12
    monkeypatch.setattr(limits, "MAX_TRIANGLE_COUNT", 11)
    with pytest.raises(InputError, match="more than 11 triangles"):
        read_asset(path)


def test_oversized_file_is_not_read(tmp_path, monkeypatch):
    (tmp_path / "a.glb").write_bytes(bytes(2**21))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**20)
    with assert_rejected_early(r"a\.glb is too large to read", megabytes=1):
        read_asset(tmp_path / "a.glb")


def test_16k_image_is_accepted(recwarn):
    assert open_8_bit_image(make_png_header(SIZE_16K, SIZE_16K)).size == (SIZE_16K, SIZE_16K)
    image = Image.new("L", (SIZE_16K, SIZE_16K))
    image.paste(255, (0, 0, SIZE_16K // 2, SIZE_16K // 4))
    image.save(file := io.BytesIO(), "JPEG")
    pixels = decode_image("a", file.getvalue(), 64)
    assert pixels.shape == (64, 64, 4) and pixels[:16, :32].min() > 0.98 and pixels[16:, :, :3].max() < 0.02
    assert not recwarn


@pytest.mark.parametrize("size", [(SIZE_16K, SIZE_16K + 1), (65_537, 32)])
@pytest.mark.parametrize("file_format", [8, 16, "exr"])
def test_oversized_image_is_rejected_from_its_header(tmp_path, file_format, size):
    file = make_exr_header(tmp_path / "a.exr", *size) if file_format == "exr" else make_png_header(*size, file_format)
    with assert_rejected_early("^vast has too many pixels; scale it down to 16,384 a side"):
        decode_image("vast", file, 64)


def test_oversized_texture_or_environment_map_is_rejected(tmp_path):
    document = make_square_document()
    texture = document.add_texture(make_png_header(20_000, 20_000), "vast")
    get_first_primitive(document)["material"] = document.add_item("materials", {"normalTexture": {"index": texture}})
    with assert_rejected_early("too many pixels"):
        read_asset(save_glb(document, tmp_path / "a.glb"))
    with assert_rejected_early("too many pixels"):
        read_environment_image(Sky("vast", file=make_exr_header(tmp_path / "a.exr", 65_537, 32)))
    slot = Slot("wood", np.broadcast_to(np.uint8(0), (20_000, 20_000, 3)))
    with assert_rejected_early("The normal map of wood has too many pixels"):
        check_request(Request([make_box_mesh()], [slot], []))


def test_existing_16k_map_is_downsampled():
    slot = Slot("wood", occlusion_map=np.zeros((SIZE_16K, 8), np.uint8))
    assert build_surface([make_box_mesh()], [slot], torch.device("cpu")).slots[0].occlusion_map.shape == (8192, 4)
    assert slot.occlusion_map.shape == (SIZE_16K, 8)


@pytest.mark.field_report(4)
@pytest.mark.parametrize(
    ("triangles", "size", "gigabytes", "advice"),
    [
        (48, 8192, 1, "lower the size to 4096, or close"),
        (2_000_000, 2048, 1, "lower the triangle count to 1,530,000, or close"),
        (48, 512, 0.1, "close"),
    ],
)
def test_memory_error_names_the_setting_to_lower(monkeypatch, triangles, size, gigabytes, advice):
    monkeypatch.setattr(memory, "get_free_memory", lambda: int(gigabytes * 2**30))
    with pytest.raises(InputError, match=f"needs at least .* GB of memory and {gigabytes:.1f} GB is free; {advice}"):
        run_texturing([make_repeated_mesh(triangles)], [Reference("unread", b"")], size=size)


def test_reference_limit_is_checked_before_reading(tmp_path):
    with pytest.raises(InputError, match="at most 32 references, not 50"):
        burnish.generate(save_glb(make_square_document(), tmp_path / "a.glb"), ["unread.png"] * 50)
    with pytest.raises(InputError, match="at most 32 references, not 33"):
        check_request(Request([make_box_mesh()], [Slot("slot")], [Reference("unread", b"")] * 33))


@pytest.mark.field_report(4)
@pytest.mark.parametrize("file_format", ["png", "exr"])
def test_memory_estimate_reads_reference_headers(tmp_path, monkeypatch, file_format):
    def check_references(count, *dimensions):
        file = (
            make_png_header(*dimensions) if file_format == "png" else make_exr_header(tmp_path / "a.exr", *dimensions)
        )
        references = [Reference("unread", file)] * count
        return check_memory_budget(Request([make_box_mesh()], [Slot("slot")], references, device="cpu"))

    monkeypatch.setattr(memory, "get_free_memory", lambda: 2**30)
    assert check_references(30, 640, 480) is None and check_references(4, 4000, 3000) is None
    with assert_rejected_early(r"needs at least \d\.\d GB .*; use fewer or smaller references", megabytes=10):
        check_references(30, 4000, 3000)


def test_references_are_reduced_to_the_map_size_within_limits():
    references = [Reference("unread", make_png_header(*dimensions)) for dimensions in [(640, 480), (2000, 3000)]]
    side_lengths = [compute_reference_side_length(references, size) for size in (512, 2048, 4096, 8192)]
    assert side_lengths == [1536, 2048, 3000, 3000]


def test_meshes_without_uvs_share_one_note():
    meshes = [replace_fields(make_box_mesh(), name=f"part {index}") for index in range(50)]
    defects = dict.fromkeys(range(48), "had no UVs") | dict.fromkeys([48, 49], "has tiling UVs")
    assert UvLayout(None, None, None, [], defects).get_notes(meshes) == [
        "Each of 48 objects (part 0 and others) had no UVs, so a new UV map was added.",
        "part 48 has tiling UVs, so a new UV map was added.",
        "part 49 has tiling UVs, so a new UV map was added.",
    ]


@pytest.mark.field_report(4)
def test_suggested_triangle_count_fits_memory_budget(monkeypatch):
    monkeypatch.setattr(memory, "get_free_memory", lambda: 2**30)
    assert check_memory_budget(Request([make_repeated_mesh(1_530_000)], [Slot("slot")], [], 4096, device="cpu")) is None


@pytest.mark.field_report(4)
@pytest.mark.parametrize("depth", [8, 16])
def test_image_exceeding_free_memory_is_named(monkeypatch, depth):
    monkeypatch.setattr(memory, "get_free_memory", lambda: 2**30)
    with pytest.raises(InputError, match=r"^vast needs at least 2\.\d GB of memory and 1\.0 GB is free"):
        decode_image("vast", make_png_header(SIZE_16K, SIZE_16K, depth), 64)


def test_free_memory_respects_cgroup_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP_LIMIT_PATH", tmp_path / "memory.max")
    memory.CGROUP_LIMIT_PATH.write_text("max\n")
    assert memory.get_free_memory() > 0
    memory.CGROUP_LIMIT_PATH.write_text("1000000\n")
    assert memory.get_free_memory() == 0
