"""A new base color keeps the opacity of the old one, however the glTF stores it."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from burnish.io.gltf.material_reader import get_uv_mapping, read_texture, read_uvs
from burnish.io.model_reader import read_model
from support.gltf_fixtures import (
    NEW_UVS,
    SQUARE,
    TRIANGLES,
    add_primitive,
    encode_test_png,
    get_first_primitive,
    make_random_result,
    make_square_document,
    provide_writer,
)
from support.image_fixtures import KTX2_FILES

CLAMP = 33071
MIRROR = 33648
REPEAT = 10497
SQUARE_UVS = np.float32([[0, 1], [1, 1], [1, 0], [0, 0]])
LEAF = np.full((64, 64, 4), 255, np.uint8)
LEAF[:32, :16, 3] = LEAF[40:, 20:, 3] = 0  # no symmetry
BARYCENTRICS = np.random.default_rng(0).dirichlet([1, 1, 1], 500)


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    yield from provide_writer(tmp_path_factory)


def make_leaf(uvs=SQUARE_UVS, sampler=None, transform=None, pixels=LEAF):
    document = make_square_document()
    texture_info = {"index": document.add_texture(encode_test_png(pixels), "leaf")}
    if sampler:
        document.json["textures"][0]["sampler"] = document.add_item("samplers", sampler)
    if transform:
        texture_info["extensions"] = {"KHR_texture_transform": transform}
    material = {"name": "Leaf", "alphaMode": "MASK", "pbrMetallicRoughness": {"baseColorTexture": texture_info}}
    get_first_primitive(document)["material"] = document.add_item("materials", material)
    get_first_primitive(document)["attributes"]["TEXCOORD_0"] = document.add_attribute(np.float32(uvs))
    return document


def get_material(document, index=0):
    return document.json["materials"][document.json["meshes"][0]["primitives"][index]["material"]]


def sample_image(image, uvs, wraps):
    """The nearest texel of an [H, W] image at [..., 2] UVs with v up."""
    indices = []
    for coordinate, length, wrap in zip((uvs[..., 0], 1 - uvs[..., 1]), image.shape[::-1], wraps, strict=True):
        index = np.floor(coordinate * length).astype(int)
        mirrored = np.where(index // length % 2, length - 1 - index % length, index % length)
        indices.append({REPEAT: index % length, CLAMP: index.clip(0, length - 1), MIRROR: mirrored}[wrap])
    return image[indices[1], indices[0]]


def sample_opacity(document, index=0):
    """[2, 500] the alpha that a glTF viewer samples at fixed points on the two triangles of a primitive."""
    primitive = document.json["meshes"][0]["primitives"][index]
    texture_info = get_material(document, index)["pbrMetallicRoughness"]["baseColorTexture"]
    sampler_index = document.json["textures"][texture_info["index"]].get("sampler")
    sampler = {} if sampler_index is None else document.json["samplers"][sampler_index]
    uvs = read_uvs(document, primitive, get_uv_mapping(texture_info))[
        document.read_accessor(primitive["indices"]).reshape(-1, 3)
    ]
    wraps = [sampler.get(key, REPEAT) for key in ("wrapS", "wrapT")]
    return sample_image(read_texture(document, texture_info)[..., 3], BARYCENTRICS @ uvs, wraps)


def assert_same_opacity(actual, expected):
    assert 0.1 < (expected < 128).mean() < 0.9
    assert ((actual < 128) == (expected < 128)).mean() > 0.98


def write_leaf(writer, document, new_uvs=None):
    return writer.write_asset(writer.read_document(document), make_random_result(([0, 0], new_uvs), size=256)).document


@pytest.mark.parametrize("new_uvs", [None, NEW_UVS])
@pytest.mark.parametrize(
    "settings",
    [
        {"uvs": SQUARE_UVS + np.float32([0.45, 0])},
        {"transform": {"offset": [0.3, -1.6], "rotation": 0.4, "scale": [0.8, 0.9]}},
        {"uvs": SQUARE_UVS * 2 - 0.3, "sampler": {"wrapS": MIRROR, "wrapT": MIRROR}},
        {"uvs": SQUARE_UVS * 2 - 0.3, "sampler": {"wrapS": CLAMP, "wrapT": REPEAT}},
        {"uvs": SQUARE_UVS * 2 - 0.3, "sampler": {"wrapS": MIRROR, "wrapT": CLAMP}},
    ],
    ids=["offset", "transform", "mirror", "clamp_repeat", "mirror_clamp"],
)
def test_opacity_respects_uvs_transform_and_sampler(writer, settings, new_uvs):
    document = make_leaf(**settings)
    assert_same_opacity(sample_opacity(write_leaf(writer, document, new_uvs)), sample_opacity(document))


@pytest.mark.parametrize("new_uvs", [None, NEW_UVS])
def test_specular_glossiness_opacity_is_preserved(writer, new_uvs):
    document = make_leaf()
    expected = sample_opacity(document)
    material = get_material(document)
    diffuse = {"diffuseTexture": material.pop("pbrMetallicRoughness")["baseColorTexture"]}
    material["extensions"] = {"KHR_materials_pbrSpecularGlossiness": diffuse | {"diffuseFactor": [1, 0, 0, 0.75]}}
    document.json["extensionsRequired"] = ["KHR_materials_pbrSpecularGlossiness"]
    output = write_leaf(writer, document, new_uvs)
    assert_same_opacity(sample_opacity(output), expected)
    assert get_material(output)["pbrMetallicRoughness"]["baseColorFactor"] == [1, 1, 1, 0.75]
    assert not output.json.get("extensionsRequired") and "extensions" not in get_material(output)


def test_opacity_is_preserved_when_normal_map_uses_other_uv_set(writer):
    document = make_leaf()
    attributes = get_first_primitive(document)["attributes"]
    attributes["TEXCOORD_1"] = document.add_attribute(np.float32([[0, 0], [1, 0], [0, 1], [1, 0]]))  # stacked faces
    get_material(document)["normalTexture"] = {
        "index": document.add_texture(encode_test_png([[[128, 128, 255]]]), "n"),
        "texCoord": 1,
    }
    output = write_leaf(writer, document)
    assert_same_opacity(sample_opacity(output), sample_opacity(document))
    assert get_material(output)["normalTexture"]["texCoord"] == 1


def test_uvs_outside_mirrored_opacity_texture_are_replaced(writer):
    sampler = {"wrapS": MIRROR, "wrapT": MIRROR}
    outside, inside = (writer.read_document(make_leaf(SQUARE_UVS + offset, sampler)) for offset in (0.5, 0))
    assert outside.meshes[0].uvs is None and "Leaf" in outside.source.notes[0]
    assert inside.meshes[0].uvs is not None and not inside.source.notes


def encode_image(image_format):
    file = io.BytesIO()
    Image.fromarray(LEAF).save(file, image_format, quality=100)
    return file.getvalue()


def make_leaf_with_file(data, extension):
    document = make_leaf()
    document.json["images"] = [{"uri": "data:application/octet-stream;base64," + base64.b64encode(data).decode()}]
    if extension:
        document.json["textures"] = [{"extensions": {extension: {"source": 0}}}]
    return document


@pytest.mark.parametrize(
    "image_format, extension", [("WEBP", "EXT_texture_webp"), ("AVIF", "EXT_texture_avif"), ("TGA", None)]
)
def test_opacity_is_read_from_other_image_formats(writer, image_format, extension):
    output = write_leaf(writer, make_leaf_with_file(encode_image(image_format), extension))
    assert_same_opacity(sample_opacity(output), sample_opacity(make_leaf()))


@pytest.mark.parametrize("codec", KTX2_FILES)
def test_opacity_is_read_from_ktx2(writer, codec):
    output = write_leaf(writer, make_leaf_with_file(bytes.fromhex(KTX2_FILES[codec]), "KHR_texture_basisu"))
    assert_same_opacity(sample_opacity(output), 255 * (BARYCENTRICS @ SQUARE[TRIANGLES, :1] < 0.5)[..., 0])


def test_undecodable_opacity_texture_is_kept_with_note(writer):
    data = bytes.fromhex(KTX2_FILES["uastc"])[:100]
    asset = writer.read_document(make_leaf_with_file(data, "KHR_texture_basisu"))
    output = writer.write_asset(asset, make_random_result(([0, 0], NEW_UVS))).document
    writer.outputs.pop()  # the validator does not know KTX2
    texture_info = get_material(output)["pbrMetallicRoughness"]["baseColorTexture"]
    image_index = (
        output.json["textures"][texture_info["index"]].get("extensions", {}).get("KHR_texture_basisu", {}).get("source")
    )
    assert image_index is not None and output.views[output.json["images"][image_index]["bufferView"]] == data
    assert texture_info.get("texCoord", 0) == 0 and any(
        "opacity" in note and "Leaf" in note for note in asset.source.notes
    )


def test_missing_opacity_texture_uses_fallback_or_adds_note(writer):
    document = make_leaf()
    document.add_item("images", {"uri": "absent.webp"})
    document.json["textures"][0]["extensions"] = {"EXT_texture_webp": {"source": 1}}
    assert_same_opacity(sample_opacity(write_leaf(writer, document)), sample_opacity(make_leaf()))
    del document.json["textures"][0]["source"]
    assert any("Opacity" in note and "Leaf" in note for note in writer.read_document(document).source.notes)


@pytest.mark.parametrize("new_uvs", [None, np.concatenate([NEW_UVS, np.zeros_like(NEW_UVS)])])
def test_opacity_is_preserved_for_zero_area_uvs(writer, new_uvs):
    document = make_leaf(pixels=np.pad(LEAF, [(2, 2), (2, 2), (0, 0)]))
    add_primitive(document, get_first_primitive(document).pop("material"), TEXCOORD_0=np.zeros((4, 2)))
    result = make_random_result(([0] * 4, new_uvs), size=128)
    output = writer.write_asset(writer.read_document(document), result).document
    assert not sample_opacity(output, 1).any()


def test_cut_out_multiplies_existing_opacity(writer):
    document = make_leaf()
    result = make_random_result(([0, 0], None), size=64)
    result.texture_sets[0].alpha = np.full((64, 64), 255, np.uint8)
    result.texture_sets[0].alpha[:8] = 0
    output = writer.write_asset(writer.read_document(document), result).document
    alpha = read_texture(output, get_material(output)["pbrMetallicRoughness"]["baseColorTexture"])[..., 3]
    assert np.array_equal(alpha, np.minimum(LEAF[..., 3], result.texture_sets[0].alpha))


def test_reduced_opacity_resolution_adds_note(writer):
    for size, expected_count in [(64, 0), (16, 1)]:
        asset = writer.read_document(make_leaf())
        writer.write_asset(asset, make_random_result(([0, 0], None), size=size))
        assert sum("resolution" in note for note in asset.source.notes) == expected_count


def make_faded_square():
    document = make_square_document()
    colors = np.float32([[1, 0, 0, alpha] for alpha in (0.001, 0.3, 0.7, 1)])
    get_first_primitive(document)["attributes"]["COLOR_0"] = document.add_attribute(colors)
    get_first_primitive(document)["targets"] = [{"COLOR_0": document.add_attribute(np.float32([[0, 1, 0, -0.25]] * 4))}]
    get_first_primitive(document)["material"] = document.add_item("materials", {"alphaMode": "BLEND"})
    return document, colors


def test_vertex_alpha_and_its_morph_target_are_preserved(writer):
    document, colors = make_faded_square()
    output = write_leaf(writer, document)
    tables = get_first_primitive(output)["attributes"], get_first_primitive(output)["targets"][0]
    assert np.array_equal(output.read_floats(tables[0]["COLOR_0"]), np.column_stack([np.ones((4, 3)), colors[:, 3]]))
    assert output.read_floats(tables[1]["COLOR_0"]).tolist() == [[0, 0, 0, -0.25]] * 4


def test_read_model_reads_vertex_alpha(writer):
    document, colors = make_faded_square()
    model = read_model(writer.read_document(document))
    alpha = model.materials[0].alpha
    assert alpha.pixels is not None
    actual = sample_image(alpha.pixels[..., 0], model.uv_sets[alpha.uv_set], [CLAMP, CLAMP]) / 255
    assert np.allclose(actual, colors[TRIANGLES, 3], atol=1 / 255)


@pytest.mark.parametrize(
    "wraps", [(MIRROR, REPEAT), (REPEAT, MIRROR), (CLAMP, REPEAT), (MIRROR, CLAMP), (CLAMP, CLAMP)]
)
def test_read_model_applies_wrap_mode_per_axis(writer, wraps):
    document = make_leaf(SQUARE_UVS * 3 - [0.7, 1.2], dict(zip(("wrapS", "wrapT"), wraps, strict=True)))
    model = read_model(writer.read_document(document))
    alpha = model.materials[0].alpha
    wrap = {"repeat": REPEAT, "extend": CLAMP, "mirror": MIRROR}[alpha.wrap]
    actual = sample_image(alpha.pixels[..., 0], BARYCENTRICS @ model.uv_sets[alpha.uv_set], [wrap, wrap])
    assert_same_opacity(actual, sample_opacity(document))
