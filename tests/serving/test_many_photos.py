"""Resuming, Parquet, stores and Ray, with a stored export, so that no Paddle loads."""

import csv
import json
import os
import shutil
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from PIL import Image
from pyarrow import fs

from tests.support.projects import environment
from trainer.commands.main import main
from trainer.serving import inputs, table
from trainer.serving.job import journal_in
from trainer.serving.predictor import Predictor

pytest.importorskip("onnxruntime")

STORED = Path(__file__).parents[1] / "stored"
MODEL = str(STORED / "v2_export/onnx")
COUNT = 20


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/more").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(COUNT):
        pixels = rng.integers(0, 256, (2, 2, 3), np.uint8)
        Image.fromarray(pixels).save(f"photos/{'more/' * (number % 2)}{number:02}.png")
    Path("photos/05-bad.jpg").write_text("x")


def run(*args, model=MODEL):
    return CliRunner().invoke(main, ["predict", model, *args], catch_exceptions=False)


def stop_in_third_batch(monkeypatch):
    real, batches = Predictor.run, []

    def stopping(self, samples):
        batches.append(samples)
        if len(batches) == 3:
            raise KeyboardInterrupt
        return real(self, samples)

    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "run", stopping)
        assert run("photos", "--out", "p.csv", "--batch-size", "4").exit_code == 130
    assert not Path("p.csv").exists()


def as_unbroken(model=MODEL):
    run("photos", "--out", "whole.csv", model=model)
    got, wanted = (
        list(csv.DictReader(Path(name).read_text().splitlines())) for name in ("p.csv", "whole.csv")
    )
    assert [row["image"] for row in got] == [row["image"] for row in wanted]
    assert [float(row["confidence"] or 0) for row in got] == pytest.approx(
        [float(row["confidence"] or 0) for row in wanted], abs=1e-5
    )


def test_a_stopped_run_carries_on_and_sees_the_photos_that_changed(monkeypatch):
    stop_in_third_batch(monkeypatch)
    Image.new("RGB", (9, 9), "white").save("photos/00.png")
    Path("photos/02.png").unlink()
    Image.new("RGB", (9, 9), "red").save("photos/05-bad.jpg")
    shutil.copy("photos/04.png", "photos/01-new.png")
    assert f"Carrying on: 5 of {COUNT + 1} images" in run("photos", "--out", "p.csv").stderr
    as_unbroken()
    assert not list(Path().glob(".*"))


def test_another_models_answers_are_not_carried_on_from(monkeypatch):
    stop_in_third_batch(monkeypatch)
    other = str(STORED / "v2_export/any_size_int8")
    assert "Carrying on" not in run("photos", "--out", "p.csv", model=other).stderr
    as_unbroken(other)


def test_two_runs_do_not_share_a_table():
    with journal_in(Path(".p.csv.progress")):
        assert "Another predict is writing" in run("photos", "--out", "p.csv").stderr
        assert Path(".p.csv.progress").exists()


def test_parquet_holds_what_json_lines_hold():
    for out in ("p.parquet", "p.jsonl"):
        run("photos", "photos/00.png", "--out", out, "--all-classes")
    rows = pq.read_table("p.parquet").to_pylist()
    assert rows == [json.loads(line) for line in Path("p.jsonl").read_text().splitlines()]
    assert len(rows) == COUNT + 1


def test_an_old_export_says_how_to_get_embeddings():
    assert "Export it again" in run("photos", "--embeddings").stderr


def test_a_store_is_read_and_written_and_its_secrets_stay_out(monkeypatch):
    store = fs.SubTreeFileSystem(Path.cwd().as_posix(), fs.LocalFileSystem())
    for module in (inputs, table):
        monkeypatch.setattr(module, "open_store", lambda uri: (store, inputs.shown(uri)[5:]))
    result = run("s3://key:secret@photos?token=secret", "--out", "s3://key:secret@p.jsonl")
    run("photos", "--out", "disk.jsonl")
    assert Path("p.jsonl").read_text().replace("s3://", "") == Path("disk.jsonl").read_text()
    assert "secret" not in result.output
    assert "no such file or folder: 's3://photoz'" in run("s3://photoz").stderr


def test_a_file_uri_is_a_folder():
    run(Path("photos").absolute().as_uri(), "--out", Path("p.parquet").absolute().as_uri())
    assert pq.read_table("p.parquet")["label"].null_count == 1


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
def test_a_local_ray_gives_the_same_table_and_stays_on_loopback():
    command = [sys.executable, "-m", "oarlock", "predict", MODEL, "photos", "--out", "p.csv"]
    env = environment() | {"LOKY_MAX_CPU_COUNT": "1", "PYTHONPATH": os.fspath(STORED.parents[1])}
    driver, addresses = psutil.Popen([*command, "--engine", "ray"], env=env), set()
    while driver.poll() is None:
        with suppress(psutil.Error):
            for process in (driver, *driver.children(recursive=True)):
                addresses.update(one.laddr.ip for one in process.net_connections("tcp"))
        time.sleep(0.2)
    assert driver.returncode == 0
    assert addresses and all(ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses)
    as_unbroken()
