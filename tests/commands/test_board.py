import json
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner
from visualdl import LogWriter

from tests.support.browser import browser  # noqa: F401
from trainer.commands.board import _app, named_logs
from trainer.commands.main import main
from trainer.training.monitor import Events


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


def curve(client, run):
    reply = client.get(f"/app/api/scalar/list?run=./{run}&tag=loss").json
    assert reply["status"] == 0
    return [point[2] for point in reply["data"]]


def test_curves_outlive_a_resume_a_rerun_a_torn_log_and_a_deleted_run(tmp_path, monkeypatch, capfd):
    runs, copies = tmp_path / "runs", tmp_path / "copies"
    copies.mkdir()
    monkeypatch.chdir(copies)
    monkeypatch.setattr("visualdl.server.lib.cache_get", lambda _: lambda _, f, *args: f(*args))
    monkeypatch.setattr("signal.signal", lambda *_: None)  # VisualDL would take pytest's Ctrl-C
    monkeypatch.setattr(
        "visualdl.server.app.create_profiler_api_call", list
    )  # its thread never ends

    def log(folder, keep_bytes, *losses):
        with closing(Events(runs / folder, keep_bytes)) as events:
            for step, loss in enumerate(losses):
                events.scalars({"loss": loss}, step)
            return events.length()

    write_run(runs, "a", "fast")
    write_run(runs, "b", "other")
    checkpoint = log("a", 0, 8)
    log("a", checkpoint, 4, 2)
    client = _app(runs).test_client()
    assert curve(client, "fast") == [8, 4, 2]
    end = log("a", checkpoint, 3, 1, 0.5)
    assert curve(client, "fast") == [8, 3, 1, 0.5]
    whole = (runs / "a/vdlrecords.oarlock.log").read_bytes()
    log("a", end - 3)
    assert curve(client, "fast") == [8, 3, 1]
    (runs / "a/vdlrecords.oarlock.log").write_bytes(whole)
    assert curve(client, "fast") == [8, 3, 1, 0.5]
    write_run(runs, "c", "fast")
    assert (curve(client, "fast"), curve(client, "fast-c")) == ([], [0.25])
    assert curve(client, "fast-a") == [8, 3, 1, 0.5]
    shutil.rmtree(runs / "a")
    assert (curve(client, "fast"), curve(client, "other")) == ([0.25], [0.25])
    assert sorted(client.get("/app/api/runs").json["data"]) == ["./fast", "./other"]
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.slow
def test_in_a_browser_it_opens_on_curves_shows_params_and_stays_on_loopback(tmp_path, browser):  # noqa: F811
    write_run(tmp_path, "a", "first")
    with closing(Events(tmp_path / "a", 10**6)) as events:
        events.hyperparameters("a", {"train.lr": 0.125, "model.type": "convnet"}, "kept/acc1")
        events.scalars({"kept/acc1": 87.5}, 1000)
    command = [sys.executable, "-m", "oarlock", "board", "--port", "0", "--runs", tmp_path]
    root, pipe = Path(__file__).parents[2], subprocess.PIPE
    with subprocess.Popen(command, cwd=root, stdout=pipe, stderr=pipe, text=True) as server:
        try:
            url, page, asked = server.stdout.readline().split()[3], browser.new_page(), []
            page.set_default_timeout(90_000)
            page.on("request", lambda request: asked.append(request.url))
            page.goto(url)
            page.locator("canvas").first.wait_for()
            assert page.url == f"{url}app/scalar"
            page.get_by_text("Hyper Parameters").first.click()
            for cell in ("0.125", "convnet", "87.5"):
                page.get_by_role("cell").filter(has_text=cell).wait_for()
            assert [one for one in asked if not one.startswith((url, "blob:", "data:"))] == []
            sockets = psutil.Process(server.pid).net_connections()
            assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}
            server.terminate()
            assert server.wait(30) == 0
            assert "error" not in server.stderr.read().lower()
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
    assert "Choose another --port" in result.stderr
