"""The CUDA paths, compared with the CPU's: on an NVIDIA GPU if there is one, and otherwise on the simulated one."""

import contextlib
import copy
import dataclasses
import importlib.util
import pkgutil
import sys
import types

import numba
import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from msgspec.structs import replace
from PIL import Image

import burnish
from burnish.compute.kernel import Kernel, cuda_launcher, launch_on_cuda
from burnish.engines.lumitex.checkpoint import LumiTexCheckpoint
from burnish.engines.lumitex.transformer import Conditioning, MultiViewTransformer
from burnish.geometry.nearest_neighbors import NearestNeighborGrid
from burnish.job import LumiTex, ignore_progress
from burnish.rasterization import rasterizer
from burnish.relighting.baking import bake_model
from burnish.relighting.frame_renderer import FrameRenderer, build_model_surface
from burnish.relighting.preview_session import PreviewSession
from burnish.relighting.renderer_factory import make_renderer
from burnish.renderers.physical import ray_casting
from burnish.renderers.relittrellis import voxelization
from burnish.scene import BakeRequest, Look, Map, PreviewRequest, RelitTrellis, Sky, make_lighting
from burnish.self_test import checks, kernel_comparison
from burnish.shading.environment_map import prefilter_environment_map
from burnish.splatting.gaussians import SETTINGS_2D, Gaussians
from burnish.splatting.gsplat_backend import GsplatRasterizer
from burnish.splatting.rasterizer_2d import Rasterizer2D
from burnish.texturing import pipeline
from burnish.training import run as training_run
from burnish.training.data import plan, store
from burnish.training.dataset import to_full_precision
from support import checkpoints
from support.gltf_fixtures import get_first_primitive, make_square_document, save_glb
from support.reference_implementations import (
    assert_rasterization_matches,
    assert_splatting_matches,
    find_nearest_reference,
    make_pinhole_camera,
    make_random_gaussians,
    make_random_triangles,
    make_sphere_points,
)
from support.relighting_fixtures import (
    TOP,
    LitScene,
    make_material,
    make_model,
    make_plane,
    make_sun_environment,
    make_view,
)
from support.simulated_gpu import simulate_gpu
from support.texturing_fixtures import (
    compute_base_color_error,
    decode_pixels,
    make_box_mesh,
    make_reference,
    make_texture_set,
    render_reference,
    run_texturing,
)

kernel_cuda = pytest.importorskip("burnish.compute.kernel_cuda", exc_type=ImportError)

HAS_REAL_GPU = torch.cuda.is_available()
slow_when_simulated = (lambda test: test) if HAS_REAL_GPU else pytest.mark.slow
DEVICES = ("cuda", "cpu")  # the GPU goes first, so that it fills the caches


def clear_caches():
    burnish.clear_cache()
    for module in [module for name, module in sys.modules.items() if name.startswith("burnish.")]:
        for name, value in vars(module).items():
            if hasattr(value, "cache_clear") and name not in ("_get_thread_pool", "compile_kernel"):
                value.cache_clear()


@pytest.fixture(scope="module", autouse=True)
def gpu():
    clear_caches()
    with contextlib.nullcontext() if HAS_REAL_GPU else simulate_gpu():
        yield
        clear_caches()


@pytest.fixture(autouse=True)
def empty_result_cache():
    pipeline.get_default_pipeline().clear_results()


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda tensor: tensor + torch.ones(2, 2), "same device"),
        (lambda tensor: torch.ones(2)[tensor.long()], "device"),
        (lambda tensor: tensor.numpy(), "can't convert cuda"),
        (lambda tensor: tensor.normal_(generator=torch.Generator()), "generator"),
        (lambda tensor: tensor.long() @ tensor.long(), "not implemented"),
        (lambda tensor: torch.histogram(tensor, 2), "CUDA"),
    ],
)
def test_device_raises_cuda_errors(operation, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        operation(torch.ones(2, 2, device="cuda"))


def test_rasterizer_matches_reference(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    vertices, triangles = make_random_triangles(2, 7, 17, 23)
    buffers = rasterizer.rasterize_triangles(vertices.cuda(), triangles.cuda(), 17, 23)
    assert_rasterization_matches([buffer.cpu() for buffer in buffers], vertices, triangles, 17, 23)


@pytest.mark.skipif(not HAS_REAL_GPU, reason="needs an NVIDIA GPU")
def test_nvdiffrast_matches_cpu_rasterizer():
    pytest.importorskip("nvdiffrast")
    vertices, triangles = make_random_triangles(2, 7, 64, 96)
    index, depth = (
        buffer.cpu() for buffer in rasterizer.rasterize_triangles(vertices.cuda(), triangles.cuda(), 64, 96)
    )
    expected_index, expected_depth = rasterizer.rasterize_triangles(vertices, triangles, 64, 96)
    matches = index == expected_index
    assert matches.float().mean() > 0.98  # it snaps vertices to a subpixel grid
    assert (depth - expected_depth)[matches].abs().max() < 0.02


def test_nearest_neighbor_grid_matches_reference():
    samples = make_sphere_points(3000, 0)
    queries = make_sphere_points(700, 1)
    grid = NearestNeighborGrid(*(tensor.cuda() for tensor in samples), 0.08)
    indices, _ = grid(*(tensor.cuda() for tensor in queries), 2)
    assert torch.equal(indices[:, 0].cpu(), find_nearest_reference(samples, queries, 0.08))


def check_gaussian_rasterizer(rasterizer_class, tolerance=0.003, settings=SETTINGS_2D):
    gaussians, colors = make_random_gaussians(120, 2)
    camera = make_pinhole_camera(45, 70)
    gpu_gaussians = Gaussians(gaussians.means.cuda(), gaussians.axes.cuda(), gaussians.opacities.cuda())
    gpu_camera = dataclasses.replace(camera, world_to_camera=camera.world_to_camera.cuda())
    image = rasterizer_class(gpu_gaussians, gpu_camera, settings).composite(colors.cuda())
    assert_splatting_matches(image.cpu(), gaussians, colors, camera, tolerance, settings)


def test_rasterizer_2d_matches_reference():
    check_gaussian_rasterizer(Rasterizer2D)


@pytest.mark.skipif(not HAS_REAL_GPU, reason="needs an NVIDIA GPU")
def test_gsplat_matches_reference():
    pytest.importorskip("gsplat")
    settings = dataclasses.replace(SETTINGS_2D, min_alpha=1 / 255, min_transmittance=1e-4)  # gsplat's fixed cutoffs
    check_gaussian_rasterizer(GsplatRasterizer, 0.01, settings)


def find_all_kernels():
    names = [module.name for module in pkgutil.walk_packages(burnish.__path__, "burnish.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith(".__main__")]
    return {value for module in modules for value in vars(module).values() if type(value) is Kernel}


def test_self_test_passes_and_launches_every_kernel_with_types_that_compile(monkeypatch):
    signatures = {}

    def record_signature(kernel, item_count, arguments, device):
        arrays = [value.cpu().numpy() if isinstance(value, torch.Tensor) else value for value in arguments]
        signatures.setdefault(kernel.body, numba.typeof(tuple(arrays)))
        launch_on_cuda(kernel, item_count, arguments, device)

    monkeypatch.setattr(kernel_comparison, "launch_on_cuda", record_signature)
    launch_counts = checks.run_checks("cuda", lambda name: None)
    gpu_kernels = find_all_kernels() - {voxelization.mark_intersected_voxels}  # that one runs only on the CPU
    assert sorted(launch_counts) == sorted(kernel.body.__name__ for kernel in gpu_kernels)

    target = types.SimpleNamespace(compute_capability=(7, 5))
    monkeypatch.setattr(kernel_cuda.cuda.dispatcher, "get_current_device", lambda: target)
    ptx = {
        body: kernel_cuda.cuda.compile_ptx(kernel_cuda.compile_kernel(body).py_func, (signature,), cc=(7, 5))[0]
        for body, signature in signatures.items()
    }
    assert all(".entry" in code for code in ptx.values())
    assert "atom." in ptx[rasterizer.rasterize_bands.body]
    assert "atom." in ptx[ray_casting.trace_lines.body] and "bar.sync" in ptx[ray_casting.trace_lines.body]


@pytest.mark.parametrize("faulty_kernel", ["project_gaussians", "write_sort_keys", "composite_pixels"])
def test_self_test_names_kernel_that_writes_no_output(monkeypatch, faulty_kernel):
    def launch_unless_faulty(kernel, *arguments):
        if kernel.body.__name__ != faulty_kernel:
            launch_on_cuda(kernel, *arguments)

    monkeypatch.setattr(kernel_comparison, "launch_on_cuda", launch_unless_faulty)
    with pytest.raises(kernel_comparison.MismatchError, match=f"kernel {faulty_kernel} differs"):
        checks.run_checks("cuda", lambda name: None)
    assert cuda_launcher.get() is launch_on_cuda


def test_mismatch_fraction_tolerates_rounded_depth_but_not_wrong_index():
    initial = torch.zeros(100, dtype=torch.int64)
    keys = torch.linspace(1, 2, 100).view(torch.int32).long() << 32 | torch.arange(100)
    assert kernel_comparison.get_mismatch_fraction(initial, keys, keys + (1 << 32)) == 0
    assert kernel_comparison.get_mismatch_fraction(initial, keys, keys + 1) == 1


def test_self_test_detects_faulty_torch_operation(monkeypatch):
    stack = torch.stack
    monkeypatch.setattr(torch, "stack", lambda tensors, dim=0: stack(tensors, dim) * (1 + tensors[0].is_cuda))
    with pytest.raises(kernel_comparison.MismatchError, match="splatting differs"):
        checks.run_checks("cuda", lambda name: None)


@slow_when_simulated
def test_generate_matches_cpu_with_every_reference_kind_and_no_uvs():
    rgba_image = decode_pixels(render_reference(make_box_mesh(), make_texture_set(), 30, 20))
    background = Image.new("RGBA", (400, 400), "#999")
    background.alpha_composite(Image.fromarray(rgba_image))
    rng = np.random.default_rng(0)
    photo = (np.array(background)[..., :3] + rng.normal(0, 14, (400, 400, 1))).clip(0, 255).astype(np.uint8)
    swatch = (rng.uniform(0.6, 1, (128, 1, 1)) * rng.uniform(0.9, 1, (128, 128, 1)) * [150, 100, 60]).astype(np.uint8)
    references = [make_reference(photo), make_reference(rgba_image, "similar"), make_reference(swatch, "swatch")]
    mesh = replace(make_box_mesh(), uvs=None, chosen=np.arange(48) < 12)
    actual, expected = (run_texturing([mesh], references, device=device, cut_out=True) for device in DEVICES)
    assert [report.kind for report in actual.references] == ["same", "similar", "swatch"]
    assert compute_base_color_error(make_box_mesh(), actual, make_texture_set(), 30, 20) < 0.08
    for name in ("base_color", "blend"):
        maps = [getattr(result.texture_sets[0], name) for result in (actual, expected)]
        assert np.abs(maps[0].astype(int) - maps[1]).mean() < 10


def make_occluded_model():
    pixels = np.random.default_rng(0).integers(100, 256, (8, 8, 3), np.uint8)
    maps = {"normal": Map([1, 1, 1], pixels), "emission": Map([0.1] * 3, pixels), "alpha": Map([1], pixels[..., :1])}
    return make_model([make_plane(), make_plane(0.3, 0.5)], make_material(0.7, 0.3, 0.4, **maps))


def test_relight_matches_cpu():
    model = make_occluded_model()
    environment = make_sun_environment(ambient=0.3)
    actual, expected = (
        LitScene(model, environment, torch.device(name)).render_frame(make_view(TOP), passes=True) for name in DEVICES
    )
    for name, image in expected.items():
        assert image.max() > 0.1
        assert (actual[name].cpu() - image).abs().mean() < 0.005


def test_preview_matches_cpu():
    def compute_radiance(device):
        preview = PreviewSession(PreviewRequest(make_occluded_model(), 3000, device), ignore_progress)
        environment_source = Sky("sky", pixels=make_sun_environment(ambient=0.3))
        preview.shade_gaussians(Look(0, [0, 0, 1, 0], make_lighting(0, 1), environment_source))
        return preview.shade_gaussians(Look(1, [0, 1, 3, 1], make_lighting(40, 1), quick=True))[0].astype(np.float32)

    actual, expected = map(compute_radiance, DEVICES)
    assert expected.mean() > 0.1
    assert abs(actual.mean() - expected.mean()) < 0.005


@pytest.mark.parametrize("bake_type", ["occlusion", "lit"])
def test_bake_matches_cpu(monkeypatch, bake_type):
    monkeypatch.setattr("burnish.relighting.baking.BAKE_GAUSSIAN_COUNT", 20_000)
    environment_source = Sky("sky", pixels=make_sun_environment(ambient=0.3))
    requests = (
        BakeRequest(make_occluded_model(), bake_type, environment_source, make_lighting(0, 1), 512, device)
        for device in DEVICES
    )
    actual, expected = (bake_model(request, ignore_progress).pictures[0] for request in requests)
    assert expected.std() > 5
    assert np.abs(actual.astype(int) - expected).mean() < 2


def compute_gradient(task, model, batch, device):
    model = copy.deepcopy(model).to(device).eval()
    torch.manual_seed(0)
    task.compute_loss(model, to_full_precision(batch, torch.device(device))).backward()
    return torch.cat([weight.grad.cpu().flatten() for weight in model.parameters() if weight.grad is not None])


@slow_when_simulated
def test_training_gradients_match_cpu(monkeypatch, tmp_path):
    def make_examples_in_process(sources, names, directory, device, _worker_count):
        directory.mkdir(parents=True)
        for name in names:
            with device:
                store._make_file(sources, directory, name)
            yield

    similarities = {}
    train_network = training_run.train_network

    def compare_and_train(task, model, examples, *arguments):
        batch = task.make_batch(examples, [0, 1], np.random.default_rng(0), augment=True)
        gradients = [compute_gradient(task, model, batch, device) for device in DEVICES]
        similarities[task.name] = float(torch.cosine_similarity(*gradients, dim=0))
        return train_network(task, model, examples, *arguments)

    monkeypatch.setattr(training_run, "make_examples", make_examples_in_process)
    monkeypatch.setattr(training_run, "train_network", compare_and_train)
    monkeypatch.setattr(plan, "SUFFICIENT_ASSET_COUNT", 1)
    monkeypatch.setattr(store, "IMAGES_PER_FILE", 2)
    monkeypatch.setattr(store, "ARTIST_IMAGES_PER_FILE", 1)
    document = make_square_document()
    get_first_primitive(document)["material"] = document.add_item("materials", {})
    (tmp_path / "assets").mkdir()
    save_glb(document, tmp_path / "assets/square.glb")
    AcceleratorState._reset_state(reset_partial_state=True)
    try:
        training_run.train_networks(
            training_run.Settings(tmp_path / "assets", pictures=1, epochs=0.1), tmp_path / "run"
        )
        assert AcceleratorState().device.type == "cuda"
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert len(similarities) == 4 and min(similarities.values()) > 0.99
    trained, bundled = (
        torch.nn.utils.parameters_to_vector(training_run.read_networks(directory).parameters())
        for directory in (tmp_path / "run", training_run.BUNDLED_DIRECTORY)
    )
    assert 0 < (trained - bundled).abs().max() < 0.02


@checkpoints.requires_checkpoints
def test_lumitex_block_offload_preserves_output():
    checkpoint = LumiTexCheckpoint(checkpoints.LUMITEX)
    vectors = checkpoints.load_vectors("lumitex", "transformer")
    conditioning = Conditioning(vectors["normal_tokens"].cuda(), vectors["reference_tokens"].cuda())
    bf16_conditioning = dataclasses.replace(
        conditioning, normals=conditioning.normals.bfloat16(), reference=conditioning.reference.bfloat16()
    )

    def predict_velocity(conditioning, memory_budget):
        network = MultiViewTransformer(
            checkpoint.build_transformer(),
            checkpoint.weights,
            checkpoint.albedo_lora,
            conditioning,
            1000 * vectors["sigma"],
            0.8,
            memory_budget,
        )
        return network(vectors["latents"].cuda(), 0).cpu()

    torch.testing.assert_close(predict_velocity(conditioning, 0), vectors["al_inject_80.velocity"], rtol=0, atol=1e-3)
    assert torch.equal(predict_velocity(bf16_conditioning, 0), predict_velocity(bf16_conditioning, 1e9))


@checkpoints.requires_checkpoints
@slow_when_simulated
def test_lumitex_job_matches_cpu():
    mesh = make_box_mesh()
    settings = LumiTex(str(checkpoints.LUMITEX), "fast")
    references = [render_reference(mesh, make_texture_set(), 30, 20)]
    actual, expected = (
        run_texturing([mesh], references, device=name, lumitex=settings).texture_sets[0] for name in DEVICES
    )
    assert np.abs(actual.base_color.astype(int) - expected.base_color).mean() < 15


@checkpoints.requires_checkpoints
@pytest.mark.parametrize("use_fp16", [False, True])
def test_relittrellis_frame_matches_cpu(tmp_path, use_fp16):
    directory = checkpoints.copy_checkpoint(checkpoints.RELITTRELLIS, tmp_path)
    model = make_model([make_plane()], make_material())
    for path in directory.glob("ckpts/*.json") if use_fp16 else ():
        path.write_text(path.read_text().replace('"use_fp16": false', '"use_fp16": true'))

    @torch.no_grad()
    def render_frame(device):
        surface = build_model_surface(model, torch.empty(0, device=device).device)
        renderer = make_renderer(RelitTrellis([], str(directory)), surface, model, ignore_progress)
        environment_map = prefilter_environment_map(torch.tensor(make_sun_environment(ambient=0.3), device=device))
        return FrameRenderer(renderer).render_view(make_view(TOP), environment_map)["lit"].cpu()

    actual, expected = map(render_frame, DEVICES)
    assert expected.max() > 0.1
    assert (actual - expected).abs().mean() < 0.02
