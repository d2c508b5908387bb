"""Each stage of RelitTrellis against the official code's test vectors."""

import math
import zlib

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from burnish.rasterization.camera import PinholeCamera
from burnish.renderers.relittrellis import configs
from burnish.renderers.relittrellis.checkpoint import RelitTrellisCheckpoint
from burnish.renderers.relittrellis.decoder import IntrinsicDecoder
from burnish.renderers.relittrellis.environment_conditioning import make_conditioning, resize_panorama
from burnish.renderers.relittrellis.flow import FlowModel, sample_latent
from burnish.renderers.relittrellis.image_conditioning import center_on_black
from burnish.renderers.relittrellis.layers import encode_fourier_features, encode_positions
from burnish.renderers.relittrellis.light_encoder import LightEncoder
from burnish.renderers.relittrellis.radiance import RadianceNetwork
from burnish.renderers.relittrellis.render_network import RenderNetwork
from burnish.renderers.relittrellis.sparse import VoxelHierarchy
from burnish.renderers.relittrellis.voxelization import voxelize_mesh
from burnish.splatting.dispatch import rasterize_gaussians
from burnish.splatting.gaussians import Gaussians
from burnish.splatting.tile_binning import CONIC_XX, LEFT, MEAN_X, OPACITY
from support import checkpoints
from support.checkpoints import OutputRecorder

pytestmark = checkpoints.requires_checkpoints
CPU = torch.device("cpu")
FULL_STAGE_WIDTHS = (96, 192, 384, 768)
GAUSSIANS_PER_VOXEL = 32


@pytest.fixture(scope="module")
def checkpoint():
    return RelitTrellisCheckpoint(checkpoints.RELITTRELLIS)


def load_vectors(name):
    return checkpoints.load_vectors("relittrellis", name)


def assert_matches_vectors(actual, vectors):
    """`actual` must have every intermediate, output and image of `vectors`."""
    assert {key for key in vectors if key.startswith(("mid.", "out.", "img."))} <= actual.keys()
    for key in actual.keys() & vectors.keys():
        assert actual[key].shape == vectors[key].shape, key
        assert ((actual[key] - vectors[key]).abs() / (1 + vectors[key].abs())).max() < 1e-4, key


def test_voxelize_mesh_matches_vectors():
    vectors = load_vectors("voxelise")
    x, y, z = vectors["in.blob.vertices"].T
    for name, vertices in ("blob", torch.stack([x, -z, y], 1) / 2), ("box", vectors["in.box.vertices"]):
        assert torch.equal(voxelize_mesh(vertices, vectors[f"in.{name}.faces"]), vectors[f"out.{name}.coords"].long())


def test_center_on_black_matches_vectors():
    vectors = load_vectors("image_preprocess")
    actual = center_on_black(Image.fromarray(vectors["in.rgba"].numpy()))
    np.testing.assert_allclose(actual[::3, ::3].astype(int), vectors["out.rgb_stride3"], atol=1)


def test_flow_model_matches_vectors(checkpoint):
    vectors = load_vectors("flow_forward")
    flow = checkpoint.flow.load_network(CPU)
    hierarchy = VoxelHierarchy(vectors["in.coords"].long())
    tokens = vectors["in.image_tokens"]
    module_names = {
        f"mid.{name.replace('s.', '')}": name
        for name in ("blocks.0", "blocks.1", "input_blocks.0", "input_blocks.1", "out_blocks.0", "out_blocks.1")
    }
    module_names |= {
        "mid.t_embedding": "t_embedder",
        "mid.conv.out": "input_blocks.0.conv1",
        "norm": "input_blocks.0.norm1",
    }
    inputs = vectors["in.x"], vectors["in.tau"], hierarchy
    with OutputRecorder(flow, *module_names.values()) as outputs:
        actual = {"out.velocity": flow(*inputs, flow.encode_context(tokens))}
    actual |= {key: outputs[name][0] for key, name in module_names.items()}
    actual |= {
        "out.velocity_uncond": flow(*inputs, flow.encode_context(0 * tokens[:1])),
        "mid.conv.in": torch.nn.functional.silu(actual["norm"]),
        "mid.pooled": hierarchy.downsample_features(actual["mid.input_block0"]),
        "mid.coarse_coords": hierarchy.coarse_voxels,
        "mid.ape": encode_positions(hierarchy.coarse_voxels, 40),
    }
    assert_matches_vectors(actual, vectors)


def run_sampler(checkpoint, on_flow_input=lambda latent: None):
    vectors = load_vectors("flow_sample")
    flow = checkpoint.flow.load_network(CPU)
    flow.register_forward_pre_hook(lambda _, inputs: on_flow_input(inputs[0]))
    inputs = vectors["in.coords"].long(), [vectors["in.image_tokens"]], vectors["in.noise"]
    return sample_latent(flow, checkpoint.pipeline_config, *inputs, lambda *_: None)


def test_sample_latent_matches_vectors(checkpoint):
    flow_inputs = []
    actual = {"out.slat": run_sampler(checkpoint, flow_inputs.append)}
    assert len(flow_inputs) == 5  # guidance doubles the calls of the first two of the three steps
    normalization = checkpoint.pipeline_config.slat_normalization
    final_latent = (actual["out.slat"] - torch.tensor(normalization.mean)) / torch.tensor(normalization.std)
    for step, latent in enumerate([flow_inputs[2], flow_inputs[4], final_latent]):
        actual[f"mid.x_after_step{step}"] = latent
    assert_matches_vectors(actual, load_vectors("flow_sample"))


def test_decoder_matches_vectors(checkpoint):
    vectors = load_vectors("decoder")
    decoder = checkpoint.decoder.load_network(CPU)
    with OutputRecorder(decoder, "blocks.0", "blocks.1", "blocks.0.attn", "blocks.0.register_attn") as outputs:
        features, registers = decoder(vectors["in.slat"], vectors["in.coords"].long())
    actual = {f"mid.{name.replace('s.', '', 1)}": output for name, (output,) in outputs.items()}
    actual |= {"out.h": features, "out.registers": registers, "mid.ape": encode_positions(vectors["in.coords"], 48)}
    assert_matches_vectors(actual, vectors)


def make_light_conditioning(case):
    vectors = load_vectors("hdri_preprocess")
    return make_conditioning(resize_panorama(vectors["in.hdri"]), math.radians(vectors[f"in.{case}.rotation_deg"]))


def test_environment_conditioning_matches_vectors(checkpoint):
    vectors = load_vectors("hdri_preprocess")
    encoder = checkpoint.light_encoder.load_network(CPU)
    pixel_coords = torch.cartesian_prod(torch.arange(701), torch.arange(1403)).view(701, 1403, 2)
    rows, columns = resize_panorama(pixel_coords).unbind(2)
    actual = {"out.resize_701x1403.rows": rows[:, 0], "out.resize_701x1403.cols": columns[0]}
    sample_indices = vectors["in.sample_index"].long()
    for case in "ab":
        conditioning = make_light_conditioning(case)
        actual[f"out.{case}.cond_sampled"] = conditioning[:, sample_indices][..., sample_indices]
        actual[f"out.{case}.tokens"] = encoder(conditioning)
    assert_matches_vectors(actual, vectors)


def test_light_encoder_matches_vectors(checkpoint):
    vectors = load_vectors("hdri_encoder")
    encoder = checkpoint.light_encoder.load_network(CPU)
    module_names = [key.removeprefix("mid.") for key in vectors if key.startswith("mid.") and key != "mid.layer0"]
    layer_name = "transformer_encoder.layers.0"
    with OutputRecorder(encoder, *module_names, layer_name) as outputs:
        actual = {"out.tokens": encoder(vectors["in.cond"]), "mid.layer0": outputs[layer_name][0]}
    actual |= {f"mid.{name}": outputs[name][0][0] for name in module_names}
    assert_matches_vectors(actual, vectors)


def make_hashed_weight(key, shape):
    """The pseudorandom weight that the full-width vectors were computed with: a hash of the key and the index."""
    if key.endswith("freq_bands"):
        return torch.pi * 2.0 ** torch.arange(8)
    key_hash = zlib.crc32(key.replace("layers.1", "layers.0").encode())
    state = np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(key_hash)
    state = (state ^ state >> 16) * np.uint32(0x85EBCA6B)
    state = (state ^ state >> 13) * np.uint32(0xC2B2AE35)
    uniform = torch.tensor((state ^ state >> 16) / 2**31 - 1).view(shape)
    if key.endswith(("layer_scale", "bias")):
        return (0.3 * key.endswith("layer_scale") + 0.1 * uniform).float()
    return (1 + 0.2 * uniform if len(shape) == 1 else uniform * (3 / math.prod(shape[1:])) ** 0.5).float()


def test_full_width_light_encoder_matches_vectors():
    arguments = checkpoints.load_json("relittrellis/full_size_shapes.json")["hdri_encoder"]["assumed_args"]
    with torch.device("meta"):
        encoder = LightEncoder(msgspec.convert(arguments, configs.LightEncoderConfig), FULL_STAGE_WIDTHS)
    weights = {key: make_hashed_weight(key, shape) for key, shape in checkpoints.get_weight_shapes(encoder).items()}
    encoder.requires_grad_(False).load_state_dict(weights, assign=True)
    with OutputRecorder(encoder, "stage4") as outputs:
        tokens = encoder(make_light_conditioning("b"))
    actual = {
        "out.tokens_stride67": tokens[::67],
        "mid.stage4_stride4": outputs["stage4"][0][0, :, ::4, ::4],
        "mid.stem_weight_first8": weights["stage1.0.0.weight"].flatten()[:8],
    }
    assert_matches_vectors(actual, load_vectors("hdri_encoder_full"))


def run_renderer(network, radiance_network, vectors, features, registers, light_tokens):
    """Computes every entry of a renderer's vectors file."""
    asset = network.prepare_asset(features, registers, vectors["in.coords"].long())
    voxel_indices = torch.arange(len(features))
    with OutputRecorder(network, "blocks.0", "blocks.1", "ob_views_norm", "ob_dists_norm") as outputs:
        geometry = network.predict_geometry(asset, vectors["in.eye"])
        head_outputs = network(asset, geometry, network.encode_light_context(light_tokens), voxel_indices)
    actual = {
        "mid.block0": outputs["blocks.0"][0],
        "mid.block1": outputs["blocks.1"][0],
        "mid.heads_first16": head_outputs[:16],
        "mid.view_dir_embedding": outputs["ob_views_norm"][0],
        "mid.view_dist_embedding": outputs["ob_dists_norm"][0],
    }

    attributes = read_gaussian_attributes(network, geometry, head_outputs, voxel_indices)
    attributes["radiance"] = radiance_network(attributes["feature"], attributes["normal_view"])
    frames = geometry.frames.flatten(0, 1)
    quaternions = torch.tensor(Rotation.from_matrix(frames.mT).as_quat(scalar_first=True)).float()
    signs = (quaternions * vectors.get("out.quaternion", quaternions)).sum(1, keepdim=True).sign()  # q and -q are equal
    attributes["quaternion"] = quaternions * signs
    actual |= {f"out.{key}": values for key, values in attributes.items()}

    size = int(vectors["in.image_size"])
    focal_length = float(vectors["in.intrinsics"][0, 0]) * size
    camera = PinholeCamera(vectors["in.extrinsics"][:3], focal_length, size, size, near=1)
    actual |= {f"img.{key}": image for key, image in render_passes(attributes, frames, camera).items()}
    return actual | project_gaussians(attributes, frames, camera, vectors)


def read_gaussian_attributes(network, geometry, head_outputs, voxel_indices):
    """One row for each Gaussian, under the names that the vectors use."""
    materials = network.compute_materials(geometry)
    attributes = {
        "position": geometry.positions - 0.5,
        "opacity": geometry.opacities,
        "base_color": materials[..., :3],
        "metallic": materials[..., 3],
        "roughness": materials[..., 4],
        "feature": network.read_attribute(head_outputs, "_rgb"),
        "shadow": network.read_attribute(head_outputs, "_shadow")[..., 0].sigmoid(),
    }
    for suffix, is_lit in ("", False), ("_view", True):
        attributes[f"scale{suffix}"] = network.compute_scales(head_outputs, is_lit)
        attributes[f"normal{suffix}"] = network.compute_normals(geometry, voxel_indices, is_lit)
    for name, start in ("pbr1", 2), ("hdri1", 33), ("hdri2", 34):  # Burnish does not use these
        columns = head_outputs[:, GAUSSIANS_PER_VOXEL * start : GAUSSIANS_PER_VOXEL * (start + 1)]
        attributes[name] = (columns * network.representation.lr[f"_{name}"]).sigmoid()
    return {key: values.flatten(0, 1) for key, values in attributes.items()}


def render_passes(attributes, frames, camera):
    """Images [C, H, W], under the names that the vectors use."""
    material_splats, lit_splats = (
        rasterize_gaussians(
            Gaussians(attributes["position"], frames * attributes[key][..., None], attributes["opacity"]), camera
        )
        for key in ("scale", "scale_view")
    )

    def composite_scalars(splats, first, second):
        """The images [1, H, W] of two attributes [G], and alpha."""
        image = splats.composite(torch.stack([first, second, second], 1))
        return image.permute(2, 0, 1)[[0, 1, 3], None]

    depths = attributes["position"] @ camera.world_to_camera[2, :3] + camera.world_to_camera[2, 3]
    shadow, depth, lit_alpha = composite_scalars(lit_splats, attributes["shadow"], depths)
    metallic, roughness, alpha = composite_scalars(material_splats, attributes["metallic"], attributes["roughness"])
    return {
        "shadow": shadow,
        "alpha_view": lit_alpha,
        "depth_view": depth / lit_alpha.clamp(min=1e-10),
        "metallic": metallic,
        "roughness": roughness,
        "alpha": alpha,
        "base_color": material_splats.composite(attributes["base_color"])[..., :3].permute(2, 0, 1),
        "color": lit_splats.composite(attributes["radiance"])[..., :3].permute(2, 0, 1),
    }


def project_gaussians(attributes, frames, camera, vectors):
    """The lit Gaussians' 2D parameters, for those entries that `vectors` has."""
    # The rasterizer stores the projection only of Gaussians that it draws, so all get a very large opacity.
    opacity = 1e4
    axes = frames * attributes["scale_view"][..., None]
    bins = rasterize_gaussians(Gaussians(attributes["position"], axes, torch.full([len(axes)], opacity)), camera).bins
    is_drawn = bins.boxes[:, LEFT, None] >= 0
    assert is_drawn.float().mean() > 0.8
    actual = {}
    for name, values in {
        "mean2d": bins.projected[:, MEAN_X : MEAN_X + 2] + 0.5,
        "conic": bins.projected[:, CONIC_XX : CONIC_XX + 3] * torch.tensor([2, 1, 2]),
        "compensation": bins.projected[:, OPACITY, None] / opacity,
    }.items():
        key = f"mid.splat_view.{name}"
        if (expected := vectors.get(key)) is not None:
            actual[key] = torch.where(is_drawn, values, expected.view_as(values)).view_as(expected)
    return actual


@pytest.mark.parametrize("case", "abc")
def test_render_network_matches_vectors(checkpoint, case):
    vectors = load_vectors(f"renderer_{case}")
    network = checkpoint.render_network.load_network(CPU)
    if case == "c":
        representation = msgspec.structs.replace(network.representation, scaling_activation="exp", perturb_offset=False)
        config = msgspec.structs.replace(network.config, pe_mode="ape", representation_config=representation)
        network = RenderNetwork(config)
        network.requires_grad_(False).load_state_dict(checkpoint.render_network.weights, strict=False)
    inputs = (vectors[f"in.{key}"] for key in ("h", "registers", "light_tokens"))
    actual = run_renderer(network, checkpoint.radiance_network.load_network(CPU), vectors, *inputs)
    assert_matches_vectors(actual, vectors)


def test_chained_stages_match_vectors(checkpoint):
    vectors = load_vectors("renderer_a")
    features, registers = checkpoint.decoder.load_network(CPU)(run_sampler(checkpoint), vectors["in.coords"].long())
    light_tokens = checkpoint.light_encoder.load_network(CPU)(make_light_conditioning("a"))
    network = checkpoint.render_network.load_network(CPU)
    radiance_network = checkpoint.radiance_network.load_network(CPU)
    assert_matches_vectors(run_renderer(network, radiance_network, vectors, features, registers, light_tokens), vectors)


def test_radiance_network_matches_vectors(checkpoint):
    vectors = load_vectors("radiance_mlp")
    sine_weights = {key.removeprefix("alt."): tensor for key, tensor in vectors.items() if key.startswith("alt.")}
    sine_network = RadianceNetwork(configs.RadianceConfig("sine", 2), sine_weights).requires_grad_(False)
    sine_network.load_state_dict(sine_weights)
    normals = torch.nn.functional.normalize(vectors["in.normal"], dim=1)
    actual = {"mid.normal_encoding": encode_fourier_features(normals, 6)}
    for key, network in ("out.y", checkpoint.radiance_network.load_network(CPU)), ("out.y_alt", sine_network):
        output_layer = f"mlp.{list(network.mlp)[-1]}"
        with OutputRecorder(network, output_layer) as outputs:
            radiance = network(vectors["in.feature"], normals)
        unused_columns = outputs[output_layer][0][:, 3:]
        actual[key] = torch.cat([radiance, unused_columns.sigmoid()], 1)
    assert_matches_vectors(actual, vectors)


def test_full_size_networks_have_published_keys_and_shapes():
    published = checkpoints.load_json("relittrellis/full_size_shapes.json")
    builders = {
        "slat_flow_model": (configs.FlowConfig, lambda config, _: FlowModel(config)),
        "decoder": (configs.DecoderConfig, lambda config, _: IntrinsicDecoder(config)),
        "renderer": (configs.RendererConfig, lambda config, _: RenderNetwork(config)),
        "hdri_encoder": (configs.LightEncoderConfig, lambda config, _: LightEncoder(config, FULL_STAGE_WIDTHS)),
        "neural_basis": (configs.RadianceConfig, RadianceNetwork),
    }
    assert builders.keys() == published.keys() - {"note"}
    for name, (config_type, build_network) in builders.items():
        expected_shapes = published[name]["shapes"]
        with torch.device("meta"):
            weights = {key: torch.empty(shape) for key, shape in expected_shapes.items()}
            network = build_network(msgspec.convert(published[name]["assumed_args"], config_type), weights)
        assert checkpoints.get_weight_shapes(network) == expected_shapes
