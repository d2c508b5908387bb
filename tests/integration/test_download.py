"""Downloads of the pretrained models, from a fake Hub."""

import io
import runpy
import shutil
import traceback
import types
from pathlib import Path

import huggingface_hub.hf_api
import pytest
from filelock import FileLock

from burnish import cli
from burnish.catalog import DownloadRequest, find_encoder, is_downloaded, locate_checkpoint
from burnish.errors import BackendError, Cancelled, InputError
from burnish.model_registry import get_model_spec
from burnish.models.hub import load_from_hub
from burnish.pretrained import hub_files
from burnish.pretrained.download import download_model
from burnish.renderers.relittrellis.checkpoint import RelitTrellisCheckpoint
from support import checkpoints
from support.fake_hub import FakeHub

pytestmark = checkpoints.requires_checkpoints
LUMITEX = get_model_spec("lumitex")
RELITTRELLIS = get_model_spec("relittrellis")
LUMITEX_REPOSITORY = "Jingzhi03/FLUX-MV-Shaded"
RELITTRELLIS_REPOSITORY = "luh0502/NeAR"
ENCODER_FILES = {"config.json": b"{}", "model.safetensors": b"weights", "pytorch_model.bin": b"a pickle"}
UNUSED_FILES = {
    "transformer/modules.py": b"import os",
    "text_encoder_2/model.safetensors": b"T5",
    "ckpts/mesh.json": b"{}",
}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = FakeHub()
    hub.add_repository(LUMITEX_REPOSITORY, checkpoints.LUMITEX, **UNUSED_FILES)
    hub.add_repository(RELITTRELLIS_REPOSITORY, checkpoints.RELITTRELLIS, **UNUSED_FILES)
    hub.add_repository("facebook/dinov2-base", **ENCODER_FILES)
    hub.add_repository("facebook/dinov2-with-registers-large", **ENCODER_FILES)
    for variable in ("XDG_CACHE_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.endpoint)
    url_template = hub.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
    monkeypatch.setattr(huggingface_hub.constants, "DOWNLOAD_CHUNK_SIZE", 2**12)
    yield hub
    hub.close()


def run_download(spec=LUMITEX, progress=lambda *_: None, token=""):
    return download_model(spec, DownloadRequest(spec.name, accepted=True, token=token), progress)


@pytest.mark.parametrize("user_input", ["", "\n", "n\n"])
def test_download_requires_accepting_size_and_license(hub, tmp_path, monkeypatch, capsys, user_input):
    monkeypatch.setattr("sys.stdin", io.StringIO(user_input))
    with pytest.raises(SystemExit, match="Nothing was downloaded"):
        cli.main(["download", "lumitex"])
    output = capsys.readouterr().out
    assert "LumiTex is 970kB" in output and "Not for commercial work" in output and "cc-by-nc-4.0" in output
    assert not hub.served and not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="run `burnish download lumitex`"):
        locate_checkpoint(LUMITEX, None)


@pytest.mark.parametrize(
    ("name", "source_directory"), [("lumitex", checkpoints.LUMITEX), ("relittrellis", checkpoints.RELITTRELLIS)]
)
def test_download_fetches_only_configs_and_weights_once(hub, monkeypatch, name, source_directory):
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    cli.main(["download", name])
    directory = locate_checkpoint(get_model_spec(name), None)
    for path in source_directory.rglob("*.*"):
        if path.name != "model_index.json":
            assert (directory / path.relative_to(source_directory)).read_bytes() == path.read_bytes()
    served_names = {filename for filename, _ in hub.served}
    assert "model.safetensors" in served_names and not served_names & {*UNUSED_FILES, "pytorch_model.bin"}
    hub.served.clear()
    cli.main(["download", name])
    assert {filename for filename, _ in hub.served} <= {"pipeline.yaml"}


def test_cancelled_download_resumes_within_file(hub):
    fractions = []

    def cancel_midway(stage, fraction):
        fractions.append(fraction)
        if fraction > 0.4:
            raise Cancelled

    with pytest.raises(Cancelled):
        run_download(progress=cancel_midway)
    assert not is_downloaded(LUMITEX) and fractions == sorted(fractions)
    estimate = download_model(LUMITEX, DownloadRequest("lumitex"), lambda *_: None)
    assert 0 < estimate.missing < 0.8 * 970_000 and "still to fetch" in estimate.lines[0]
    hub.served.clear()
    run_download()
    assert any(offset for _, offset in hub.served) and is_downloaded(LUMITEX)


def test_file_with_wrong_checksum_is_discarded(hub):
    hub.corrupted.add("lvsm768.safetensors")
    with pytest.raises(BackendError, match=r"lvsm768.safetensors arrived damaged"):
        run_download()
    assert not is_downloaded(LUMITEX)
    hub.corrupted.clear()
    run_download()
    assert is_downloaded(LUMITEX)


def test_deleted_file_is_downloaded_again(hub):
    run_download()
    (locate_checkpoint(LUMITEX, None) / "vae/config.json").unlink()
    assert not is_downloaded(LUMITEX)
    hub.served.clear()
    run_download()
    assert hub.served == [("vae/config.json", 0)] and is_downloaded(LUMITEX)


def test_encoder_only_download_skips_checkpoint(hub):
    cli.main(["download", "relittrellis", "--encoder-only", "--yes"])
    assert len(hub.served) == 2 and not is_downloaded(RELITTRELLIS)
    assert find_encoder("facebook/dinov2-with-registers-large", checkpoints.RELITTRELLIS)


def test_download_follows_network_into_another_repository(hub):
    files = hub.files[RELITTRELLIS_REPOSITORY]
    hub.add_repository("someone/else", **{name: files.pop(name) for name in list(files) if "decoder_tiny" in name})
    files["pipeline.yaml"] = files["pipeline.yaml"].replace(b"ckpts/decoder", b"someone/else/ckpts/decoder")
    run_download(RELITTRELLIS)
    checkpoint = RelitTrellisCheckpoint(locate_checkpoint(RELITTRELLIS, None))
    assert checkpoint.decoder.path.parts[-4:-2] == ("someone", "else")


def test_download_rejects_path_traversal(hub):
    hub.files[LUMITEX_REPOSITORY]["vae/../../../escaped.json"] = b"{}"
    with pytest.raises(BackendError, match="outside its directory"):
        run_download()


def test_download_errors_state_cause_and_remedy(hub, tmp_path, monkeypatch):
    hub.gated.add(LUMITEX_REPOSITORY)
    with pytest.raises(InputError, match=f"gated or private; accept its terms at huggingface.co/{LUMITEX_REPOSITORY}"):
        run_download()
    with FileLock(tmp_path / "burnish/download.lock"), pytest.raises(InputError, match="Another program"):
        run_download()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=70_000))
    with pytest.raises(InputError, match="needs 900kB more free space"):
        run_download()
    del hub.files[LUMITEX_REPOSITORY]
    with pytest.raises(BackendError, match="returned HTTP 404"):
        run_download()
    hub.close()
    with pytest.raises(BackendError, match="check the connection"):
        run_download()


@pytest.fixture
def default_home(hub, tmp_path, monkeypatch):
    """No variable names the cache, and the user's home directory is temporary."""
    monkeypatch.delenv("HF_HOME")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))


@pytest.mark.parametrize(
    ("variables", "expected_parent"),
    [
        ({}, ".cache/huggingface"),
        ({"XDG_CACHE_HOME": "~/xdg"}, "xdg/huggingface"),
        ({"XDG_CACHE_HOME": "~/xdg", "HF_HOME": "$HOME/home"}, "home"),
        ({"HF_HOME": "~/home", "HF_HUB_CACHE": "~/disk"}, "disk"),
        ({"HUGGINGFACE_HUB_CACHE": "~/disk"}, "disk"),
    ],
)
def test_directories_follow_hub_environment_variables(default_home, tmp_path, monkeypatch, variables, expected_parent):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    cache_directory = Path(runpy.run_path(huggingface_hub.constants.__file__)["HF_HUB_CACHE"])
    snapshot_directory = cache_directory / "models--facebook--dinov2-large/snapshots/0123"
    snapshot_directory.mkdir(parents=True)
    (snapshot_directory / "model.safetensors").touch()
    assert find_encoder("facebook/dinov2-large", checkpoints.LUMITEX) == snapshot_directory
    run_download()
    assert locate_checkpoint(LUMITEX, None) == tmp_path / expected_parent / "burnish/FLUX-MV-Shaded"


@pytest.mark.parametrize("variable", ["XDG_CACHE_HOME", "HF_HUB_CACHE"])
def test_downloads_in_directory_of_version_0_1_stay_in_use(hub, default_home, tmp_path, monkeypatch, variable):
    run_download(RELITTRELLIS)
    monkeypatch.setenv(variable, str(tmp_path / "disk"))
    hub.served.clear()
    assert locate_checkpoint(RELITTRELLIS, None) == tmp_path / ".cache/huggingface/burnish/NeAR"
    assert find_encoder("facebook/dinov2-with-registers-large", checkpoints.RELITTRELLIS)
    run_download(RELITTRELLIS)
    assert hub.served == [("pipeline.yaml", 0)]
    run_download(LUMITEX)
    assert locate_checkpoint(LUMITEX, None).is_relative_to(tmp_path / "disk")


@pytest.mark.parametrize("name", ["pipeline.yaml", "model.safetensors"])
def test_stalled_download_times_out(hub, monkeypatch, name):
    monkeypatch.setattr(hub_files, "TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.1)
    monkeypatch.setattr("huggingface_hub.file_download.time.sleep", lambda _: None)
    hub.stalled.add(name)
    with pytest.raises(BackendError, match="check the connection"):
        run_download(RELITTRELLIS)
    assert name not in dict(hub.served)


def test_load_from_hub_converts_timeout_to_backend_error(hub):
    def load_model(repository, local_files_only=False):
        if local_files_only:
            raise FileNotFoundError
        huggingface_hub.get_session().get(huggingface_hub.hf_hub_url(repository, "config.json"), timeout=0.05)

    hub.stalled.add("config.json")
    with pytest.raises(BackendError, match="facebook/dinov2-base could not be downloaded"):
        load_from_hub(load_model, "facebook/dinov2-base")


def test_token_authorizes_gated_repositories(hub):
    hub.gated = set(hub.files)
    hub.token = "hf_placeholder"
    run_download(RELITTRELLIS, token=" hf_placeholder\n")
    assert is_downloaded(RELITTRELLIS)


@pytest.mark.parametrize("token", ["hf_placeholder", "hf_placeholder\nsecond line", "hf_placeholder\u200b"])
def test_rejected_token_appears_in_no_output(hub, capfd, caplog, token):
    hub.gated.add(LUMITEX_REPOSITORY)
    request = DownloadRequest("lumitex", accepted=True, token=token)
    with pytest.raises(InputError, match="Hugging Face Token") as error:
        download_model(LUMITEX, request, lambda *_: None)
    output = [repr(request), *traceback.format_exception(error.value), *capfd.readouterr(), caplog.text]
    assert "placeholder" not in "".join(output)
