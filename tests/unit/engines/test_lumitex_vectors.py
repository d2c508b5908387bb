"""Each stage of LumiTex against the official code's test vectors, at the tolerances that come with them."""

import numpy as np
import pytest
import torch
from PIL import Image

from burnish.engines.lumitex import cameras, image_conditioning, sampler
from burnish.engines.lumitex.checkpoint import LumiTexCheckpoint
from burnish.engines.lumitex.geometry_conditioning import GeometryConditioner, composite_on_white, to_signed_range
from burnish.engines.lumitex.lora import LoraAdapter, to_diffusers_key
from burnish.engines.lumitex.lvsm import Lvsm
from burnish.engines.lumitex.token_packing import make_position_ids, pack_latents
from burnish.engines.lumitex.transformer import Conditioning, MultiViewTransformer, build_flux, round_timesteps
from burnish.geometry.surface import build_surface
from burnish.job import Mesh, Slot
from support import checkpoints
from support.checkpoints import OutputRecorder

pytestmark = checkpoints.requires_checkpoints
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def checkpoint():
    return LumiTexCheckpoint(checkpoints.LUMITEX)


def load_vectors(name):
    return checkpoints.load_vectors("lumitex", name)


def assert_close(actual, expected, tolerance):
    torch.testing.assert_close(torch.as_tensor(actual).double(), expected.double(), rtol=0, atol=tolerance)


def build_transformer(checkpoint, mode, vectors, timesteps, prefix="", **options):
    adapter = {"rgb": LoraAdapter(), "al": checkpoint.albedo_lora, "mr": checkpoint.metallic_roughness_lora}[mode]
    conditioning = Conditioning(
        vectors[f"{prefix}normal_tokens"], vectors[f"{prefix}reference_tokens"], vectors["dino_features"]
    )
    model = checkpoint.build_transformer()
    return MultiViewTransformer(model, checkpoint.weights, adapter, conditioning, timesteps, **options)


@pytest.mark.parametrize("mode", ["rgb", "al", "mr"])
def test_transformer_matches_vectors(checkpoint, mode):
    vectors = load_vectors("transformer")
    transformer = build_transformer(checkpoint, mode, vectors, 1000 * vectors["sigma"])
    joined_inputs = []  # text, then image
    transformer.model.single_transformer_blocks[0].register_forward_pre_hook(
        lambda _, inputs: joined_inputs.extend([inputs[1], inputs[0]])
    )
    with OutputRecorder(transformer.model, *transformer.block_names) as outputs:
        actual = {"velocity": transformer(vectors["latents"], 0), "temb": transformer.material_branch.time_embeddings}
    (text, image), _, first_single, _, last_single = (output for (output,) in outputs.values())
    actual |= {"double0.text": text[[0, 5]], "double0.image": image[[0, 5]]}
    for key, streams in {"single_in": joined_inputs, "single0": first_single, "single_out": last_single}.items():
        actual[key] = torch.cat(streams, 1)[0]
    for key, tensor in actual.items():
        assert_close(tensor, vectors[f"{mode}.{key}"], 1e-4)
    for kind in ("double", "single"):
        assert torch.equal(make_position_ids(4, mode == "mr", kind == "single"), vectors[f"{mode}.ids_{kind}"])


@pytest.mark.parametrize(("mode", "percent"), [("al", 100), ("al", 80), ("mr", 100)])
def test_key_value_sharing_matches_vectors(checkpoint, mode, percent):
    vectors = load_vectors("transformer")
    transformer = build_transformer(checkpoint, mode, vectors, 1000 * vectors["sigma"], sharing=percent / 100)
    assert_close(transformer(vectors["latents"], 0), vectors[f"{mode}_inject_{percent}.velocity"], 1e-4)


@pytest.mark.parametrize(("memory_budget", "resident_count"), [(0, 0), (150_000, 1)])
def test_block_offloading_does_not_change_velocity(checkpoint, memory_budget, resident_count):
    vectors = load_vectors("transformer")
    resident, offloaded = (
        build_transformer(checkpoint, "al", vectors, 1000 * vectors["sigma"], memory_budget=budget)
        for budget in (1e9, memory_budget)
    )
    assert len(resident.offloader.resident_blocks) == 5
    assert len(offloaded.offloader.resident_blocks) == resident_count
    assert torch.equal(offloaded(vectors["latents"], 0), resident(vectors["latents"], 0))


def test_conditioning_tokens_match_vectors(checkpoint):
    vectors = load_vectors("pipeline")
    vae = checkpoint.vae.load_network(CPU)
    for name, images in ("reference", vectors["reference"][None]), ("normal", vectors["normal"]):
        assert_close(sampler.encode_images(vae, images), vectors[f"{name}_tokens"], 3e-4)
        sampled_tokens = sampler.encode_images(vae, images, vectors[f"al_sampled.eps_{name}"])
        assert_close(sampled_tokens, vectors[f"al_sampled.{name}_tokens"], 3e-4)
    reference = Image.fromarray(vectors["reference"].numpy())
    assert_close(image_conditioning.preprocess_for_dino(reference, 4), vectors["dino_input"], 1e-5)


@pytest.mark.parametrize("case", ["rgb", "al", "mr", "al_sampled"])
def test_sampler_matches_vectors(checkpoint, case):
    vectors = load_vectors("pipeline")
    vae = checkpoint.vae.load_network(CPU)
    scheduler = sampler.make_scheduler(checkpoint.scheduler_config, 3, 16)
    assert_close(scheduler.sigmas, vectors["sigmas"], 1e-5)
    prefix = "al_sampled." if case == "al_sampled" else ""
    transformer = build_transformer(checkpoint, case.removesuffix("_sampled"), vectors, scheduler.timesteps, prefix)
    step_inputs = []

    def predict_velocity(latents, step):
        step_inputs.append(latents)
        return transformer(latents, step)

    final_latents = sampler.denoise_latents(predict_velocity, scheduler, pack_latents(vectors["noise"]), lambda _: None)
    assert_close(torch.stack([*step_inputs[1:], final_latents]), vectors[f"{case}.latents"], 1e-4)
    with OutputRecorder(vae, "decoder") as outputs:
        assert_close(sampler.decode_tokens(vae, final_latents), vectors[f"{case}.images"], 1)
    if case != "al_sampled":
        assert_close(torch.cat(outputs["decoder"]), vectors[f"{case}.decoded"], 1e-4)


def test_full_size_position_ids_and_schedules_match_vectors(checkpoint):
    vectors = load_vectors("fullsize_constants")
    config = checkpoint.scheduler_config
    for size in (512, 768):
        for kind in ("double", "single"):
            position_ids = make_position_ids(size // 16, size == 512, kind == "single")
            assert torch.equal(position_ids.bfloat16(), vectors[f"{size}.ids_{kind}"])
        sigmas = sampler.make_scheduler(config, 28, (size // 16) ** 2).sigmas
        assert_close(sigmas, vectors[f"{size}.sigmas_dynamic"], 1e-5)
    static_scheduler = sampler.make_scheduler(config | {"use_dynamic_shifting": False}, 28, 1024)
    assert_close(static_scheduler.sigmas, vectors["sigmas_static_shift3"], 1e-5)
    timesteps = sampler.make_scheduler(config, 28, 1024).timesteps
    assert_close(round_timesteps(timesteps.bfloat16()), vectors["512.timestep_bf16"], 0)


def make_camera_to_world(camera_axes):
    """[B, 3, 4]"""
    return torch.cat([camera_axes, cameras.CAMERA_DISTANCE * camera_axes[:, 2:]], 1).mT


def make_lvsm_camera_to_world(camera_axes):
    """[B, 3, 4] with world coordinates as (z, x, y), and OpenCV's camera axes."""
    return make_camera_to_world(camera_axes.roll(1, 2)) * torch.tensor([1, -1, -1, 1])


def test_lvsm_matches_vectors(checkpoint):
    vectors = load_vectors("lvsm")
    network = checkpoint.lvsm.load_network(CPU)
    camera_axes = cameras.make_camera_axes(CPU)[vectors["view_index"].long()]
    rays = torch.stack([cameras.make_ray_map(axes, 48) for axes in camera_axes])
    assert_close(rays.permute(0, 3, 1, 2), vectors["rays"], 1e-5)
    assert_close(make_lvsm_camera_to_world(camera_axes), vectors["c2w"][:, :3], 1e-5)

    normals, positions, colors = (to_signed_range(vectors[key].numpy(), CPU) for key in ("normal", "position", "image"))
    inputs = torch.cat([rays, normals, positions, torch.cat([colors, torch.zeros(3, 48, 48, 3)])], -1)
    module_names = {
        "tokens_in": "input_layernorm",
        "block0.out": "blocks.0",
        "block1.out": "blocks.1",
        "block0.attn_out": "blocks.0.module_list.0",
        "block0.ttt_out": "blocks.0.module_list.1",
    }
    with OutputRecorder(network, *module_names.values()) as outputs:
        block_weights = network.compute_fast_weights(inputs[:6])
        images = torch.stack([network(target_view, block_weights) for target_view in inputs[6:]])
    assert_close(images.permute(0, 3, 1, 2), vectors["output"], 1e-4)
    for key, name in module_names.items():
        tokens = torch.cat([output[0] if isinstance(output, tuple) else output for output in outputs[name]])
        assert_close(tokens.flatten(0, 1), vectors[key], 3e-4)
    for index, weight in enumerate(block_weights[0]):
        assert_close(weight[None], vectors[f"block0.w{index}"], 3e-4)


def test_cameras_match_vectors():
    vectors = load_vectors("geometry")
    camera_axes = cameras.make_camera_axes(CPU)
    assert_close(make_lvsm_camera_to_world(camera_axes), vectors["lvsm.c2w"][:, :3], 1e-5)
    assert_close(make_camera_to_world(camera_axes[:6]), vectors["c2w"][:, :3], 1e-5)
    assert_close(cameras.VIEW_ANGLES, torch.stack([vectors["lvsm.elevation"], vectors["lvsm.azimuth"]], 1), 0)
    assert_close(cameras.VIEW_WEIGHTS, vectors["lvsm.weight"], 1e-7)


def assert_images_match(actual, expected):
    """At least 99% of the pixels differ by at most 1 of 255."""
    differences = np.abs(np.array(actual, int) - expected.numpy()).reshape(*expected.shape[:3], -1).max(-1)
    assert (differences <= 1).mean() >= 0.99


def test_geometry_maps_match_vectors():
    vectors = load_vectors("geometry")
    x, y, z = vectors["mesh.vertices"].numpy().T
    faces = vectors["mesh.faces"].numpy()
    uvs = vectors["mesh.uv"].numpy()[faces]
    mesh = Mesh("mesh", np.stack([x, -z, y], 1), faces, np.zeros(len(faces), int), uvs=uvs)
    surface = build_surface([mesh], [Slot("slot", vectors["mesh.normal_texture"].numpy())], CPU)
    conditioner = GeometryConditioner(surface, torch.eye(3))

    gbuffers = [conditioner.render_view(view_index, 96) for view_index in range(6)]
    assert_images_match([conditioner.render_normal_map(gbuffer, False) for gbuffer in gbuffers], vectors["normal"])
    assert_images_match([conditioner.render_normal_map(gbuffer, True) for gbuffer in gbuffers], vectors["normal_bump"])
    assert_images_match([255 * gbuffer.mask.numpy() for gbuffer in gbuffers], vectors["mask"])
    position_maps = np.array([conditioner.render_geometry_maps(gbuffer)[1] for gbuffer in gbuffers], int)
    z, y, negated_x, _ = np.moveaxis(position_maps, -1, 0)
    assert_images_match(np.stack([255 - negated_x, y, z], -1), vectors["position"])

    gbuffers = [conditioner.render_view(view_index, 64) for view_index in vectors["lvsm.view_index"].tolist()]
    geometry_maps = np.array([conditioner.render_geometry_maps(gbuffer) for gbuffer in gbuffers])
    for index, name in enumerate(("normal", "position")):
        expected = vectors[f"lvsm.{name}_rgba"]
        assert_images_match(geometry_maps[:, index], expected)
        composited = [composite_on_white(Image.fromarray(image), 48) for image in expected.numpy()]
        assert_images_match(composited, load_vectors("lvsm")[name])


def test_center_on_gray_matches_vectors():
    cutout, matte, expected = (
        Image.open(checkpoints.CHECKPOINTS_DIRECTORY / f"lumitex/vectors/reference_{name}.png")
        for name in ("input", "matte", "expected")
    )
    np.testing.assert_array_equal(image_conditioning.center_on_gray(cutout, matte), expected)


def test_full_size_networks_have_published_keys_and_shapes():
    expected = checkpoints.load_json("lumitex/vectors/fullsize_keys.json")
    with torch.device("meta"):
        flux = build_flux({"guidance_embeds": True})
        default_lvsm = Lvsm()
        inferred_lvsm = Lvsm.from_weight_shapes({key: torch.empty(shape) for key, shape in expected["lvsm"].items()})
    assert len(expected["transformer"]) == 1160
    expected_flux_shapes = {to_diffusers_key(key): shape for key, shape in expected["transformer"].items()}
    assert checkpoints.get_weight_shapes(flux) == expected_flux_shapes
    assert checkpoints.get_weight_shapes(default_lvsm) == expected["lvsm"]
    assert checkpoints.get_weight_shapes(inferred_lvsm) == expected["lvsm"]
