"""Opening an export that was edited, damaged or mixed with another."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import run
from tests.support.damage import ODD, REMOVED, changed, edit_json, garbled, places
from tests.support.projects import environment
from trainer.core.errors import UserError
from trainer.inference.manifest import read_export
from trainer.inference.model import packed_pixels
from trainer.serving.predictor import Predictor

pytest.importorskip("onnxruntime")

STORED = Path(__file__).parents[1] / "stored"
PHOTOS = STORED / "v1/photos"
PIXELS = np.zeros((20, 30, 3), np.uint8)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / "v2_export/onnx", tmp_path / "out")


def opened(folder):
    """The manifest, once it has proved usable; or None, if it is refused by name."""
    try:
        manifest = read_export(folder)
    except UserError as error:
        assert str(folder) in str(error)
        return None
    assert manifest.preprocessing(packed_pixels(manifest.pack, PIXELS)).shape == (12, 8, 3)
    return manifest


def test_any_odd_value_is_refused_or_leaves_the_labels_and_a_usable_input(folder):
    file, space = folder / "export.json", read_export(folder).space
    about = json.loads(file.read_bytes())
    about["input"]["steps"] = about["output"] = []  # words for other callers
    for path in places(about):
        if path == ("format_version",) or (path[0] == "decisions" and path[1:]):
            continue  # these have readers of their own
        for new in ODD:
            file.write_text(json.dumps(changed(about, path, new)))
            assert (manifest := opened(folder)) is None or manifest.space == space, (path, new)


def test_garbled_text_is_refused_or_usable(folder):
    file, rng = folder / "export.json", np.random.default_rng(0)
    whole, refused = file.read_bytes(), 0
    for _ in range(300):
        file.write_bytes(garbled(whole, rng))
        refused += opened(folder) is None
    assert 100 < refused < 300


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_export_json_may_be_saved_by_a_windows_editor_with_a_users_own_key(folder, encoding):
    before, file = Predictor(folder).predict(PIXELS, channels="rgb"), folder / "export.json"
    text = json.dumps(json.loads(file.read_bytes()) | {"owner": "é"}, indent=1, ensure_ascii=False)
    file.write_text(text, encoding, newline="\r\n")
    assert Predictor(folder).predict(PIXELS, channels="rgb") == before


@pytest.mark.parametrize(
    ("path", "new", "message"),
    [
        (("outputs", 0), "navy", "at outputs: they are not the names under labels"),
        (("input", "view", "height"), 24, "at input.shape"),
        (("input", "view", "center_crop"), 87.5, "at input.view.center_crop"),
        (("input", "pack", "size"), REMOVED, "at input.pack.size"),
        (("files",), ["../model.onnx"], "at files"),
        (("files",), [], "at files"),
        (("format_version",), 99, "newer Oarlock"),
    ],
)
def test_a_wrong_edit_is_named(folder, path, new, message):
    edit_json(folder / "export.json", path, new)
    with pytest.raises(UserError, match=message):
        Predictor(folder)


def test_a_graph_that_is_missing_cut_short_or_another_exports_is_named(folder):
    def error(model=folder):
        return run("predict", str(model), str(PHOTOS), ok=False)

    graph = folder / "model.onnx"
    assert "Name its folder" in error(graph)
    shutil.copy(STORED / "v2_export/any_size_int8/model.onnx", graph)
    assert "is not the graph that export.json describes" in error()
    shutil.copy(STORED / "v1_export/onnx/model.onnx", graph)  # which gives no distance
    assert "another model's" in error()
    graph.write_bytes(graph.read_bytes()[:500])
    assert "could not load" in error()
    graph.unlink()
    assert "lacks model.onnx" in error()


@pytest.mark.slow
def test_predict_score_and_the_predictor_need_no_paddle(folder):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["paddle", "paddle2onnx", "onnx"]))
import oarlock
from trainer.commands.main import main
main(["predict", ".", {str(PHOTOS)!r}, "--out", "p.csv"], standalone_mode=False)
main(["score", {str(PHOTOS / "labels.csv")!r}, "p.csv"], standalone_mode=False)
print(oarlock.Predictor(".").predict({str(PHOTOS / "27.png")!r}).label)
"""
    command = [sys.executable, "-c", program]
    printed = subprocess.check_output(command, cwd=folder, env=environment(), text=True)
    assert '"acc1"' in printed and printed.endswith("\nred\n")
