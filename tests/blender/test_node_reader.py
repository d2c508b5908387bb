"""What relighting reads from a material's nodes."""

import bpy
import pytest
from scenes import get_principled_bsdf, make_material


@pytest.fixture
def material(addon):
    return make_material()


def add_source_node(socket, node_type, output=0):
    node = socket.id_data.nodes.new(node_type)
    socket.id_data.links.new(node.outputs[output], socket)
    return node


def test_color_attribute_is_read_only_for_base_color(read_material, material):
    add_source_node(get_principled_bsdf(material).inputs["Roughness"], "ShaderNodeVertexColor")
    description = read_material(material)
    assert description.color_attribute is None and description.notes == [
        "Old is shown without its Color Attribute node."
    ]
    add_source_node(get_principled_bsdf(material).inputs["Base Color"], "ShaderNodeVertexColor").layer_name = "paint"
    assert read_material(material).color_attribute == "paint"


def test_multiply_node_is_weighted_by_factor(read_material, material):
    mix = add_source_node(get_principled_bsdf(material).inputs["Base Color"], "ShaderNodeMixRGB")
    mix.blend_type = "MULTIPLY"
    for socket, value in zip(mix.inputs, (0.25, (0.8, 0.8, 0.8, 1), (1, 0, 0, 1)), strict=True):
        socket.default_value = value
    assert read_material(material).to_scene_material().base_color.factor == pytest.approx([0.8, 0.6, 0.6], abs=1e-3)


def test_muted_node_is_bypassed(read_material, material):
    invert = add_source_node(get_principled_bsdf(material).inputs["Base Color"], "ShaderNodeInvert")
    image_node = add_source_node(invert.inputs["Color"], "ShaderNodeTexImage")
    image_node.image = bpy.data.images.new("black", 2, 2)
    image_node.extension = "MIRROR"
    for invert.mute, level in ((False, 255), (True, 0)):
        base_color = read_material(material).to_scene_material().base_color
        assert (base_color.pixels == level).all() and base_color.wrap == "mirror"


def test_nondefault_specular_level_adds_note(read_material, material):
    assert not read_material(material).notes
    get_principled_bsdf(material).inputs["Specular IOR Level"].default_value = 0
    assert read_material(material).notes == ["Old is shown without its specular level."]


def test_missing_image_adds_note_and_corrupt_image_raises(read_material, material, tmp_path):
    (path := tmp_path / "wood.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    image_node = add_source_node(get_principled_bsdf(material).inputs["Base Color"], "ShaderNodeTexImage")
    image_node.image = bpy.data.images.load(str(path))
    with pytest.raises(Exception, match=r"wood\.png cannot be read as an image"):
        read_material(material)
    path.unlink()
    assert read_material(material).notes == ["Old is shown without its image wood.png."]
