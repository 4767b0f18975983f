import errno
import json
import os
import re
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import paddle
import pytest
from click.testing import CliRunner
from PIL import Image

from tests.support.made_model import TUNED, write_images, write_model
from trainer.commands.main import main
from trainer.core.errors import UserError
from trainer.inference.load import load_model
from trainer.models.model_folder import read_model_config, write_model_config
from trainer.serving import graph
from trainer.serving.predictor import Predictor

needs_onnx = pytest.mark.skipif(not find_spec("paddle2onnx"), reason="needs the onnx extra")


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_images(Path("photos"), 5)


def run_export(*args, kind="paddle"):
    return CliRunner().invoke(main, ["export", "model", "--format", kind, "--out", "out", *args])


def run_as_deployed(about, pixels):
    """As docs/export.md says, with no code of Oarlock's."""
    files = [f"out/{name}" for name in about["files"]]
    if about["format"] == "onnx":
        import onnxruntime

        return onnxruntime.InferenceSession(*files).run(["probabilities"], {"images": pixels})[0]
    config = paddle.inference.Config(*sorted(files, key=lambda name: name.endswith("params")))
    config.disable_mkldnn()
    config.disable_glog_info()
    predictor = paddle.inference.create_predictor(config)
    predictor.get_input_handle("images").copy_from_cpu(pixels)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


@pytest.mark.parametrize(
    ("backbone", "kind"),
    [
        pytest.param("vit_tiny", "paddle", marks=pytest.mark.slow),
        pytest.param("convnet", "onnx", marks=needs_onnx),
    ],
)
def test_an_export_gives_the_probabilities_of_predict(images, backbone, kind, capfd):
    model = write_model(Path("model"), images, backbone)
    result = run_export("--images", "photos", kind=kind)
    assert result.exit_code == 0, result.output
    about = json.loads(Path("out/export.json").read_bytes())
    got = run_as_deployed(about, np.stack(list(map(load_model(model).preprocess, images))))
    for row, one in zip(got, Predictor(model).predict_many(images), strict=True):
        wanted = one.class_probabilities | one.attribute_probabilities
        assert dict(zip(about["outputs"], row, strict=True)) == pytest.approx(wanted, abs=1e-4)
    assert "Removing initializer" not in capfd.readouterr().err
    exported, features = Predictor("out"), load_model(model).features
    for file, one in zip(images, exported.predict_many(images), strict=True):
        [wanted] = features(exported.model.preprocess(file)[None])
        assert one.embedding == pytest.approx(wanted, abs=1e-4)
    docker = Path("out/Dockerfile").read_text().splitlines()
    [copied] = [line.split()[2:-1] for line in docker if line.endswith("/model/")]
    assert set(copied) == {*about["files"], "export.json", "export.sha256"}
    pins = Path("out/requirements.txt").read_text()
    assert f"\nnumpy=={np.__version__}\n" in pins and ("paddlepaddle" in pins) == (kind != "onnx")
    assert about["decisions"]["thresholds"] == {"hat": 0.3, "bag": 0.8}
    assert {file.name for file in Path("out").iterdir()} == {
        *about["files"],
        "export.json",
        "export.sha256",
        "Dockerfile",
        "requirements.txt",
    }


@needs_onnx
@pytest.mark.parametrize("backbone", ["convnet", pytest.param("vit_tiny", marks=pytest.mark.slow)])
def test_a_float_export_runs_in_opencv(images, backbone):
    model = load_model(write_model(Path("model"), images, backbone))
    result = run_export("--images", "photos", "--input", "float", kind="onnx")
    about = json.loads(Path("out/export.json").read_bytes())["input"]
    assert (about["dtype"], about["shape"]) == ("float32", [None, 3, 32, 24]), result.output
    assert about["steps"][-1]["step"] == "scale"
    pixels = np.stack(list(map(model.preprocess, images)))
    net = cv2.dnn.readNetFromONNX("out/model.onnx")
    net.setInput(cv2.dnn.blobFromImages([one[..., ::-1] for one in pixels], 1 / 255, swapRB=True))
    wanted = model.probabilities(pixels)
    assert net.forward("probabilities") == pytest.approx(wanted, abs=1e-4)
    assert load_model(Path("out")).probabilities(pixels) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("error", [lambda p: p + 1e-3, lambda p: (p - 2).sqrt()])
def test_an_export_that_disagrees_fails_and_writes_nothing(images, monkeypatch, error):
    write_model(Path("model"), images)
    activate = graph._activate
    monkeypatch.setattr(graph, "_activate", lambda logits, binary: error(activate(logits, binary)))
    result = run_export("--images", "photos")
    assert result.exit_code == 1
    assert "disagrees with the trained model" in result.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["model", "photos"]


def test_export_replaces_an_earlier_export_and_nothing_else(images):
    write_model(Path("model"), images)
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    Path("out/Dockerfile").write_text("mine")
    Path("out/model.onnx").write_text("mine too")
    assert "not written by export" in run_export().stderr
    assert Path("out/model.onnx").read_text() == "mine too"
    Path("out/model.onnx").unlink()
    assert "Oarlock's sample" in run_export().stdout
    assert run_export().exit_code == 0
    assert Path("out/notes.txt").read_text() == Path("out/Dockerfile").read_text() == "mine"


@pytest.mark.slow
@needs_onnx
def test_the_manuals_script_gets_the_releases_classes_at_any_size(project, monkeypatch, capsys):
    options = ["export", "artifacts/release", "--any-size", "--out", "deploy"]
    assert "Wrote deploy" in CliRunner().invoke(main, options).output
    files = [f"{number}.jpg" for number in range(9)]
    for number, file in enumerate(files):
        Image.open(f"photos/{number}.png").resize((9 + 130 * number, 1100 - 135 * number)).save(
            file
        )
    wanted = list(Predictor("artifacts/release").predict_many(files))
    manual = (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8")
    monkeypatch.setattr("sys.argv", ["script", *files])
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    assert capsys.readouterr().out.split() == [one.label for one in wanted]
    assert len({one.label for one in wanted}) == 3
    for one, other in zip(Predictor("deploy").predict_many(files), wanted, strict=True):
        assert one.class_probabilities == pytest.approx(other.class_probabilities, abs=1e-3)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--int8"], "are for ONNX"),
        (["--any-size"], "are for ONNX"),
        (["--input", "float"], "are for ONNX"),
        (["--input", "float", "--any-size"], "takes uint8 photos"),
        (["--force"], "only keeps an int8 model"),
        (["--images", "photoz"], "no such file or folder"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(images, args, message):
    write_model(Path("model"), images)
    assert message in run_export(*args).stderr
    assert not Path("out").exists()


def test_onnx_on_windows_is_refused_before_the_converter_can_crash(monkeypatch):
    monkeypatch.setattr(graph, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(UserError, match=r"on Windows\. Export the same model folder on Linux"):
        graph.require_onnx()


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_a_users_own_graph_beside_an_earlier_export_is_never_deleted(images):
    write_model(Path("model"), images)
    run_export("--images", "photos")
    Path("out/model.onnx").write_bytes(b"converted by hand")
    before = contents("out")
    assert "model.onnx, not written by export" in run_export("--images", "photos").stderr
    assert contents("out") == before


def test_a_full_disk_is_named_and_the_earlier_export_stays(images, monkeypatch):
    write_model(Path("model"), images)
    run_export("--images", "photos")
    before = contents("out")

    def flush(descriptor):
        if os.fstat(descriptor).st_size == len(before["inference.pdiparams"]):
            raise OSError(errno.ENOSPC, "No space left on device")

    no_room = ("shutil.disk_usage", lambda _: SimpleNamespace(free=100))
    for fault in (("os.fsync", flush), no_room):
        with monkeypatch.context() as patch:
            patch.setattr(*fault)
            result = run_export("--images", "photos")
        assert contents("out") == before
        assert "The disk is full while writing out." in result.stderr


@pytest.mark.parametrize("kind", ["paddle", pytest.param("onnx", marks=needs_onnx)])
def test_one_flipped_bit_in_any_file_is_refused(images, kind):
    write_model(Path("model"), images)
    run_export("--images", "photos", kind=kind)
    for name, whole in contents("out").items():
        if name in ("Dockerfile", "requirements.txt"):
            continue
        damaged = bytearray(whole)
        damaged[len(whole) // 2] ^= 1
        Path("out", name).write_bytes(damaged)
        with pytest.raises(UserError, match=r"is damaged|lacks"):
            Predictor("out")
        Path("out", name).write_bytes(whole)
    assert Predictor("out").predict(images[0]).label
    Path("out/export.sha256").unlink()
    with pytest.raises(UserError, match=r"lacks export\.sha256"):
        Predictor("out")


def test_a_model_with_a_post_process_is_refused(images, monkeypatch):
    monkeypatch.setattr(
        "trainer.inference.decisions.Postprocess", lambda n, a, _: SimpleNamespace(name=n, args=a)
    )
    postprocess = {"type": "plugins.evaluate.mine:smooth", "args": {}}
    write_model(Path("model"), images, decisions=TUNED | {"postprocess": postprocess})
    assert "evaluate.postprocess: plugins.evaluate.mine:smooth" in run_export().stderr
    assert not Path("out").exists()


def test_deep_photos_are_scaled_by_the_models_own_range(images):
    model, pixels = write_model(Path("model"), images), np.array(Image.open(images[1]).convert("L"))
    config = read_model_config(model)
    write_model_config(model, replace(config, pack=config.pack | {"pixel_range": [29000, 29510]}))
    Image.fromarray(29000 + 2 * pixels.astype(np.uint16)).save("thermal.png")
    run_export("--images", "photos")
    for predictor in (Predictor(model), Predictor("out")):
        assert predictor.predict("thermal.png").class_probabilities == (
            predictor.predict(np.dstack([pixels] * 3), channels="rgb").class_probabilities
        )
    decode = json.loads(Path("out/export.json").read_bytes())["input"]["steps"][0]
    assert decode["pixel_range"] == [29000, 29510]


@needs_onnx
def test_a_missing_part_of_the_onnx_extra_says_to_install_it(images, monkeypatch):
    write_model(Path("model"), images)
    monkeypatch.setattr(graph, "find_spec", lambda name: name != "onnxruntime")
    assert re.search("pip install .*onnxruntime", run_export("--int8", kind="onnx").stderr)
