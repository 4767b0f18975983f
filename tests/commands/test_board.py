import json
import socket
import subprocess
import sys
import urllib.request
from functools import partial
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner
from visualdl import LogWriter

from trainer.commands.board import named_logs
from trainer.commands.main import main


def write_run(runs, folder, name):
    with LogWriter(str(runs / folder), file_name="vdlrecords.oarlock.log") as writer:
        writer.add_scalar("loss", 0.25, 1)
    (runs / folder / "run.json").write_text(json.dumps({"name": name}))


def test_runs_take_their_experiments_names_and_none_hides_another(tmp_path):
    for folder, name in zip("abcde", ["fast", "twice", "twice", "workspace", "../x"], strict=True):
        write_run(tmp_path, folder, name)
    (tmp_path / "features").mkdir()
    assert list(named_logs(tmp_path)) == ["fast", "twice-b", "twice-c", "workspace-d", "_x"]


def test_names_suit_a_disk_that_ignores_case_and_reserves_some(tmp_path):
    for folder, name in zip("abcde", ["LR", "lr", "aux", "Nul.2", "auxiliary."], strict=True):
        write_run(tmp_path, folder, name)
    assert list(named_logs(tmp_path)) == ["LR-a", "lr-b", "_aux", "_Nul.2", "auxiliary"]


@pytest.mark.slow
def test_board_serves_runs_on_loopback_only_with_no_telemetry(tmp_path):
    write_run(tmp_path, "a", "first")
    command = [sys.executable, "-m", "oarlock", "board", "--port", "0", "--runs", tmp_path]
    root = Path(__file__).parents[2]
    fetch = partial(urllib.request.build_opener(urllib.request.ProxyHandler({})).open, timeout=60)
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[3]
            write_run(tmp_path, "b", "later")
            with LogWriter(str(tmp_path / "a"), file_name="vdlrecords.oarlock.log") as writer:
                writer.add_scalar("loss", 0.125, 2)
            assert sorted(json.load(fetch(f"{url}app/api/runs"))["data"]) == ["./first", "./later"]
            points = json.load(fetch(f"{url}app/api/scalar/list?run=./first&tag=loss"))["data"]
            assert [point[1:] for point in points] == [[1, 0.25], [2, 0.125]]
            assert b"63a600296f8a" not in fetch(f"{url}app/__snowpack__/env.local.js").read()
            sockets = psutil.Process(server.pid).net_connections()
            assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}
            server.terminate()
            assert server.wait(30) == 0
        finally:
            server.kill()


def test_no_runs_and_a_busy_port_each_get_a_hint(tmp_path):
    assert "dvc repro" in CliRunner().invoke(main, ["board", "--runs", tmp_path]).stderr
    write_run(tmp_path, "a", "first")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        result = CliRunner().invoke(
            main, ["board", "--runs", tmp_path, "--port", busy.getsockname()[1]]
        )
    assert result.exit_code == 1
    assert "Choose another with --port" in result.stderr
