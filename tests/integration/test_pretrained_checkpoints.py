"""Both tiny checkpoints through the command line, and the errors for a checkpoint that cannot be used."""

import json
import os

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from plyfile import PlyData
from safetensors.torch import load_file, save_file

from burnish import cli
from burnish.engines.lumitex.checkpoint import LumiTexCheckpoint
from burnish.errors import InputError
from burnish.io.images import encode_exr
from burnish.model_registry import get_model_spec
from burnish.pretrained import gpu_memory
from burnish.pretrained.encoders import ImageEncoder
from burnish.relighting import renderer_factory
from burnish.renderers.relittrellis.checkpoint import RelitTrellisCheckpoint
from support import checkpoints
from support.relighting_fixtures import make_sun_environment
from support.texturing_fixtures import make_box_mesh, make_texture_set, render_reference

pytestmark = checkpoints.requires_checkpoints
ALBEDO_LORA = "pytorch_lora_weights_al.safetensors"
METALLIC_ROUGHNESS_LORA = "pytorch_lora_weights_mr.safetensors"
SHARD = "transformer/diffusion_pytorch_model-00002-of-00002.safetensors"
QUERY_LAYER = "transformer.transformer_blocks.0.transformer.attn.to_q"
LFS_POINTER = b"version https://git-lfs"


@pytest.fixture(scope="module")
def reference_png():
    return render_reference(make_box_mesh(), make_texture_set(), 20, 15).file


@pytest.fixture
def input_files(tmp_path, monkeypatch, reference_png):
    """Writes mesh.glb, reference.png and sun.exr to a new working directory."""
    monkeypatch.setattr(renderer_factory, "MODEL_IMAGE_SIZE", 128)
    monkeypatch.setattr(renderer_factory, "DEFAULT_GAUSSIAN_COUNT", 20_000)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "downloads"))
    mesh = make_box_mesh()
    trimesh.Trimesh(mesh.positions[:, [0, 2, 1]] * [1, 1, -1], mesh.triangles).export("mesh.glb")
    (tmp_path / "reference.png").write_bytes(reference_png)
    environment = np.dstack([make_sun_environment(ambient=0.3), np.ones((64, 128))]).astype(np.float32)
    (tmp_path / "sun.exr").write_bytes(encode_exr(environment))


@pytest.fixture
def lumitex_directory(tmp_path):
    return checkpoints.copy_checkpoint(checkpoints.LUMITEX, tmp_path / "FLUX-MV-Shaded")


@pytest.fixture
def relittrellis_directory(tmp_path):
    return checkpoints.copy_checkpoint(checkpoints.RELITTRELLIS, tmp_path / "NeAR")


def run_generate(*options):
    cli.main(["generate", "mesh.glb", "reference.png", "-o", "maps", "--size", "512", *map(str, options)])


def run_relight(*options):
    cli.main(["relight", "mesh.glb", "--hdri", "sun.exr", "-o", "frames", "--size", "96", *map(str, options)])


def edit_weights(path, transform, metadata=None):
    save_file(transform({key: tensor.clone() for key, tensor in load_file(path).items()}), path, metadata)


def drop_first_tensor(weights):
    return dict(list(weights.items())[1:])


def test_generate_accepts_pickled_lvsm_and_no_metallic_roughness_lora(input_files, lumitex_directory, tmp_path, capsys):
    """The published checkpoint has this layout."""
    lvsm_path = lumitex_directory / "lvsm768.safetensors"
    torch.save({"model": load_file(lvsm_path), "step": 7}, lvsm_path.with_suffix(".pth"))
    lvsm_path.unlink()
    (lumitex_directory / METALLIC_ROUGHNESS_LORA).unlink()
    run_generate("--engine", "lumitex", "--checkpoint", tmp_path)
    assert "DINOv2" not in capsys.readouterr().out
    assert len([Image.open(path).size for path in tmp_path.glob("maps/*.png")]) >= 3


@pytest.mark.parametrize("options", [["--image", "reference.png", "--passes", "--ply"], []])
def test_relight_accepts_pickled_decoder(input_files, relittrellis_directory, options):
    decoder_path = relittrellis_directory / "ckpts/decoder_tiny.safetensors"
    torch.save(load_file(decoder_path), decoder_path.with_suffix(".pt"))
    decoder_path.unlink()
    run_relight("--renderer", "relittrellis", "--checkpoint", relittrellis_directory, *options)
    assert 0.15 < np.array(Image.open("frames/000.png"))[..., 3].mean() / 255 < 0.8
    assert len(os.listdir("frames")) == (6 if options else 1)
    if options:
        vertices = PlyData.read("frames/gaussians.ply")["vertex"].data
        assert all(np.isfinite(vertices[name]).all() for name in vertices.dtype.names)
        assert (vertices["x"].min(), vertices["x"].max()) == pytest.approx((-0.5, 1.1), abs=0.05)


@pytest.mark.parametrize(
    ("run_command", "options", "message"),
    [
        (run_generate, ["--engine", "lumitex"], "LumiTex is not downloaded; .* `burnish download lumitex`"),
        (run_generate, ["--engine", "lumitex", "--checkpoint", "."], "holds no transformer/config.json"),
        (run_generate, ["--metallic-in", "blue"], "--metallic-in goes with --engine lumitex"),
        (run_generate, ["--engine", "lumitex", "--sharing", "nan"], "sharing must be from 0 to 1"),
        (run_generate, ["--engine", "lumitex", "--memory", "2"], "needs 6 GB"),
        (
            run_generate,
            ["--engine", "lumitex", "--checkpoint", checkpoints.LUMITEX],
            "NVIDIA GPU.* use the instant engine",
        ),
        (run_relight, ["--renderer", "relittrellis"], "RelitTrellis is not downloaded"),
        (run_relight, ["--checkpoint", "."], "physical renderer takes no checkpoint"),
        (
            run_relight,
            ["--renderer", "relittrellis", "--checkpoint", checkpoints.RELITTRELLIS],
            "use the physical renderer",
        ),
    ],
)
def test_rejected_job_reports_remedy_and_writes_nothing(input_files, monkeypatch, run_command, options, message):
    monkeypatch.setattr(gpu_memory, "MIN_GPU_PARAMETER_COUNT", 1000)
    with pytest.raises(SystemExit, match=message):
        run_command("--device", "cpu", *options)
    assert not {"maps", "frames"} & set(os.listdir())


@pytest.mark.field_report(4)
def test_insufficient_vram_raises_input_error(monkeypatch):
    spec = get_model_spec("lumitex")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
    monkeypatch.setattr(gpu_memory, "get_free_vram", lambda _: 3.5 * gpu_memory.GIGABYTE)
    with pytest.raises(InputError, match=r"needs 6 GB of VRAM and 3.5 GB is free; close other programs"):
        gpu_memory.check_gpu_requirements(spec, 10**10, torch.device("cuda"))
    with pytest.raises(InputError, match="ran out of VRAM"), gpu_memory.gpu_memory_scope(spec):
        raise torch.OutOfMemoryError


@pytest.mark.parametrize("fault", ["missing", "truncated", "empty", "lfs_pointer"])
@pytest.mark.parametrize(
    "name",
    [
        SHARD,
        ALBEDO_LORA,
        "vae/config.json",
        "lvsm768.safetensors",
        "ckpts/renderer_tiny.safetensors",
        "ckpts/decoder_tiny.json",
    ],
)
def test_error_names_missing_or_damaged_file(lumitex_directory, relittrellis_directory, name, fault):
    if name.startswith("ckpts"):
        checkpoint_type, directory = RelitTrellisCheckpoint, relittrellis_directory
    else:
        checkpoint_type, directory = LumiTexCheckpoint, lumitex_directory
    path = directory / name
    contents = path.read_bytes()
    path.unlink()
    if fault != "missing":
        path.write_bytes({"truncated": contents[: len(contents) // 2], "empty": b"", "lfs_pointer": LFS_POINTER}[fault])
    with pytest.raises(InputError, match=rf"{path.stem}\.\w+ is (missing|incomplete).* download the checkpoint again"):
        checkpoint_type(directory)


@pytest.mark.parametrize("contents", [b"", LFS_POINTER, b"PK\x03\x04truncated"])
def test_error_names_damaged_pickle(lumitex_directory, contents):
    (lumitex_directory / "lvsm768.pth").write_bytes(contents)
    with pytest.raises(InputError, match=r"lvsm768.pth is incomplete"):
        LumiTexCheckpoint(lumitex_directory)


def test_loading_pickle_executes_no_code(lumitex_directory, tmp_path):
    marker_path = tmp_path / "executed"

    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(marker_path),)

    torch.save({"model": DirectoryCreator()}, lumitex_directory / "lvsm768.pth")
    with pytest.raises(InputError, match="could run code"):
        LumiTexCheckpoint(lumitex_directory)
    assert not marker_path.exists()


@pytest.mark.parametrize(
    ("name", "transform", "message"),
    [
        (SHARD, drop_first_tensor, "transformer lacks"),
        (SHARD, lambda weights: {key: tensor[:1] for key, tensor in weights.items()}, r"is \[1.*\] and not"),
        (ALBEDO_LORA, lambda weights: weights | {f"{QUERY_LAYER}.alpha": torch.ones(1)}, "not a plain LoRA"),
        (
            ALBEDO_LORA,
            lambda weights: weights | {f"{QUERY_LAYER}.lora_B.weight": torch.ones(3, 4)},
            "to_q does not fit",
        ),
    ],
)
def test_mismatched_weights_are_rejected(lumitex_directory, name, transform, message):
    edit_weights(lumitex_directory / name, transform)
    with pytest.raises(InputError, match=message):
        LumiTexCheckpoint(lumitex_directory)


def test_invalid_metallic_roughness_lora_is_skipped_with_note(lumitex_directory):
    path = lumitex_directory / METALLIC_ROUGHNESS_LORA
    embedder_factors = {
        "transformer.dino_embedder.lora_A.weight": torch.ones(2, 20),
        "transformer.dino_embedder.lora_B.weight": torch.ones(32, 2),
    }
    edit_weights(path, lambda weights: weights | embedder_factors)
    assert LumiTexCheckpoint(lumitex_directory).metallic_roughness_lora.scales["dino_embedder"] == 1
    edit_weights(path, lambda weights: {key: weights[key] for key in weights if "dino" not in key})
    checkpoint = LumiTexCheckpoint(lumitex_directory)
    assert checkpoint.metallic_roughness_lora is None
    assert "lacks a dino_embedder" in checkpoint.notes[0]


@pytest.mark.field_report(11)
def test_non_finite_features_are_reported(input_files, relittrellis_directory):
    trimesh.creation.box([1, 0.1, 0.1]).export("mesh.glb")  # it fills few voxels
    edit_weights(
        relittrellis_directory / "ckpts/decoder_tiny.safetensors",
        lambda weights: weights | {"input_layer.bias": torch.full([48], torch.inf)},
    )
    with pytest.raises(SystemExit, match="RelitTrellis produced invalid values"):
        run_relight("--renderer", "relittrellis", "--checkpoint", relittrellis_directory)


def test_unused_weights_and_alternative_keys_produce_notes(lumitex_directory):
    edit_weights(lumitex_directory / SHARD, lambda weights: weights | {"transformer.attn_mv.weight": torch.ones(1)})
    edit_weights(
        lumitex_directory / ALBEDO_LORA,
        lambda weights: {key.replace(".transformer.", "."): tensor for key, tensor in weights.items()},
    )
    unused_weight_note, key_note = LumiTexCheckpoint(lumitex_directory).notes
    assert "attn_mv.weight" in unused_weight_note
    assert "the authors' program skips" in key_note
    assert LumiTexCheckpoint(checkpoints.LUMITEX).notes == []


def test_lora_scales_follow_peft_metadata(lumitex_directory):
    rank_16_factors = {
        f"{QUERY_LAYER}.lora_A.weight": torch.ones(16, 32),
        f"{QUERY_LAYER}.lora_B.weight": torch.ones(32, 16),
    }
    peft_config = {
        "transformer.lora_alpha": 6,
        "transformer.use_rslora": True,
        "transformer.alpha_pattern": {"attn.to_q": 2},
    }
    for metadata, expected in (None, (0.25, 1)), ({"lora_adapter_metadata": json.dumps(peft_config)}, (0.5, 3)):
        edit_weights(lumitex_directory / ALBEDO_LORA, lambda weights: weights | rank_16_factors, metadata)
        scales = LumiTexCheckpoint(lumitex_directory).albedo_lora.scales
        assert (scales["transformer_blocks.0.attn.to_q"], scales["proj_out"]) == expected


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("slat_flow_tiny", '"ape"', '"rope"', "pe_mode"),
        ("slat_flow_tiny", "SLatFlowModel", "SLatFlowS2EModelLoRA", "never published"),
        ("decoder_tiny", '"swin"', '"full"', "attn_mode"),
        ("decoder_tiny", '"num_blocks": 3', '"num_blocks": 2', "does not know .blocks.2"),
        ("renderer_tiny", '"_shadow"', '"_shade"', "lacks _shadow"),
    ],
)
def test_unsupported_config_values_are_rejected(relittrellis_directory, name, old, new, message):
    path = relittrellis_directory / f"ckpts/{name}.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        RelitTrellisCheckpoint(relittrellis_directory)


def test_encoder_loads_from_sibling_directory_of_checkpoint(input_files, tmp_path):
    encoder = ImageEncoder(384, has_registers=True)
    checkpoint_directory = tmp_path / "checkpoint"
    with pytest.raises(InputError, match=r"dinov2-with-registers-small is missing; .* put a copy at"):
        encoder.find_directory(checkpoint_directory, "relittrellis")
    saved_model = encoder.build_model(num_hidden_layers=1, num_attention_heads=6)
    saved_model.save_pretrained(tmp_path / "dinov2-with-registers-small")
    directory = encoder.find_directory(checkpoint_directory, "relittrellis")
    loaded_model = encoder.load_model(directory, torch.device("cpu"))
    torch.testing.assert_close(loaded_model.state_dict(), saved_model.state_dict())
    edit_weights(directory / "model.safetensors", drop_first_tensor)
    with pytest.raises(InputError, match="does not hold facebook/dinov2-with-registers-small"):
        encoder.load_model(directory, torch.device("cpu"))


def test_doctor_reports_device_and_checkpoint_contents(input_files, lumitex_directory, relittrellis_directory, capsys):
    cli.main(["doctor"])
    output = capsys.readouterr().out
    for fragment in ("Device:", "Memory:", "gsplat", "dinov2-small", "LumiTex is not downloaded"):
        assert fragment in output
    (relittrellis_directory / "ckpts/decoder_tiny.json").unlink()
    with pytest.raises(SystemExit, match=r"decoder_tiny.json is missing"):
        cli.main(["doctor", "--checkpoint", str(lumitex_directory), "--checkpoint", str(relittrellis_directory)])
    output = capsys.readouterr().out
    assert "metallic-roughness LoRA: 33 layers, ranks [2], scales [1.5]" in output
    assert "lora_alpha = 3" in output
    assert "decoder_tiny.safetensors: 45 tensors" in output
