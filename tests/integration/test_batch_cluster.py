"""Batches on a real Ray cluster of two nodes, on loopback."""

import json
import os
import secrets
import socket
import sys
import tempfile
from multiprocessing import resource_tracker

import psutil
import pytest

import burnish
from burnish.batch.ray_cluster import count_workers
from burnish.cli import main
from support.batch_fixtures import (
    BLUE,
    FAST_OPTIONS,
    FAST_SETTINGS,
    GREEN,
    RED,
    add_asset,
    create_file,
    has_base_color,
    hook_open_in_subprocesses,
)

requires_multiple_nodes = pytest.mark.skipif(sys.platform != "linux", reason="Ray supports several nodes on Linux only")


@pytest.fixture
def ray(monkeypatch):
    """Ray, restricted to loopback and to the test's own directory and token."""
    with tempfile.TemporaryDirectory() as directory:  # the paths of its sockets must be short
        monkeypatch.delenv("RAY_ADDRESS", raising=False)
        monkeypatch.setenv("RAY_TMPDIR", directory)
        monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        monkeypatch.setenv("RAY_worker_niceness", "0")  # or the tests that run beside these starve its workers
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this makes its address loopback
        import ray

        assert ray.util.get_node_ip_address() == "127.0.0.1"
        yield ray


@pytest.fixture
def cluster(ray, monkeypatch):
    from ray.cluster_utils import Cluster

    # The dashboard's process asks cloud metadata services where it runs, even with usage statistics off.
    monkeypatch.setattr(ray._private.node.Node, "start_api_server", lambda *_, **__: None)
    resource_tracker.ensure_running()  # or a progress bar would start it, and it would be taken for one of Ray's
    before = set(psutil.Process().children(recursive=True))
    cluster = Cluster()
    yield cluster
    started = set(psutil.Process().children(recursive=True)) - before
    cluster.shutdown()
    assert not get_surviving_processes(started)


def get_surviving_processes(processes):
    _, alive = psutil.wait_procs(processes, timeout=20)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def add_node(cluster, **settings):
    return cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_log_monitor=False, **settings)


@requires_multiple_nodes
@pytest.mark.slow
def test_every_asset_is_written_once_when_node_is_killed(cluster, tmp_path, monkeypatch):
    input_directory = tmp_path / "in"
    output = tmp_path / "out"
    marker_path = tmp_path / "held"
    colors = {"a": RED, "b": GREEN, "c": BLUE, "d": RED}
    for name, color in colors.items():
        add_asset(input_directory, name, color)
    # No node may access either directory. The second node blocks during its first asset, and records its name.
    fault_script = [
        f"if path.startswith(({str(input_directory)!r}, {str(output)!r})): raise PermissionError(path)",
        "if 'DOOMED' in os.environ and path.endswith('.png') and mode == 'r':",
        f"    os.symlink(f'{{os.getpid()}} {{pathlib.Path(path).stem}}', {str(marker_path)!r})",
        "    signal.pause()",
    ]
    hook_open_in_subprocesses(monkeypatch, tmp_path / "site", fault_script)
    add_node(cluster, _system_config={"health_check_period_ms": 1000})
    monkeypatch.setenv("DOOMED", "1")
    killed_node = add_node(cluster)
    outcomes = []
    lost = []

    def kill_blocked_node(stage, fraction):
        if outcomes and marker_path.is_symlink() and not lost:
            pid, name = os.readlink(marker_path).split()
            lost.extend([psutil.Process(int(pid)), f"{name}.glb"])
            cluster.remove_node(killed_node, allow_graceful=False)

    settings = {"cluster": cluster.address, "cpus": 1, **FAST_SETTINGS}
    report = burnish.generate_batch(
        input_directory, output, progress=kill_blocked_node, on_asset=outcomes.append, **settings
    )

    meshes = [f"{name}.glb" for name in colors]
    assert lost[1] in meshes and not get_surviving_processes(lost[:1])
    assert sorted((asset.mesh, asset.status) for asset in outcomes) == [(mesh, "textured") for mesh in meshes]
    assert [asset["output"] for asset in json.loads(report.files[1].read_bytes())["assets"]] == meshes
    written = {path.name for path in output.iterdir()}
    assert written == {*meshes, "report.csv", "report.json", "contact-sheet.jpg", ".burnish-batch"}
    assert all(has_base_color(output / f"{name}.glb", color) for name, color in colors.items())
    assert {asset.status for asset in burnish.generate_batch(input_directory, output, **FAST_SETTINGS).assets} == {
        "skipped"
    }


@requires_multiple_nodes
def test_worker_crash_is_reported_and_batch_continues(cluster, tmp_path, monkeypatch, capsys):
    for name in "a_deadly", "b_cut", "c_sound":
        add_asset(tmp_path / "in", name)
    create_file(tmp_path / "in/b_cut.glb", b"glTF")
    # The worker is killed on receiving that asset, which avoids loading the engine three times.
    fault_script = [
        "frame = sys._getframe()",
        "while frame and frame.f_code.co_name != 'process_asset': frame = frame.f_back",
        "if frame and frame.f_locals['request'].mesh_name == 'a_deadly.glb': os.kill(os.getpid(), signal.SIGKILL)",
    ]
    hook_open_in_subprocesses(monkeypatch, tmp_path / "site", fault_script)
    add_node(cluster)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2 of 3 failed"):
        main(["batch", "in", "-o", "out", "--cluster", cluster.address, "--cpus", "1", *FAST_OPTIONS])
    stdout = capsys.readouterr().out
    assert "Failed a_deadly.glb: Its worker crashed on each of 3 attempts" in stdout
    assert "Failed b_cut.glb: b_cut.glb is cut short or damaged." in stdout
    assert has_base_color(tmp_path / "out/c_sound.glb", GREEN)


def get_error_message(tmp_path, *options):
    add_asset(tmp_path / "in", "tile")
    with pytest.raises(SystemExit, match=r"^burnish: .*\.$") as raised:
        main(["batch", str(tmp_path / "in"), "-o", str(tmp_path / "out"), *options])
    assert not (tmp_path / "out").exists()
    return str(raised.value)


def test_unreachable_cluster_is_reported(ray, tmp_path):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*closed_socket.getsockname())
        assert f"No Ray cluster answers at {address}" in get_error_message(tmp_path, "--cluster", address)


@pytest.mark.parametrize("address", ["local", "head:port", ":6379", ""])
def test_invalid_address_is_rejected(ray, tmp_path, address):
    assert "HOST:PORT" in get_error_message(tmp_path, "--cluster", address)


def test_missing_ray_is_reported(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "[cluster]" in get_error_message(tmp_path, "--cluster", "auto")


def test_count_workers_is_limited_by_gpus_or_cpus():
    nodes = [{}, {"CPU": 7.0}, {"CPU": 16.0, "GPU": 4.0}]
    assert count_workers(nodes, 2, "auto") == (4, 1)
    assert count_workers(nodes, 2, "cpu") == (11, 0)
    assert count_workers(nodes[:2], 2, "auto") == (3, 0)
    with pytest.raises(burnish.InputError, match="a GPU and 2 CPUs"):
        count_workers(nodes[:2], 2, "cuda")
