import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import run
from tests.support.made_model import ARGS, write_images, write_model
from trainer.data.pack import Pack
from trainer.inference.load import load_model, load_onnxruntime, onnx_runner, onnx_session
from trainer.models.backbones.stack import LayerScale
from trainer.models.model_folder import read_model_config, write_model_config
from trainer.serving.predictor import Predictor

pytest.importorskip("paddle2onnx")

from trainer.serving import int8, quantize

pytestmark = pytest.mark.slow
EXPORT = ("export", "artifacts/release", "--int8", "--out", "out")


def names(split):
    pack = Pack(Path("artifacts/data"))
    return [f"photos/{pack.names[row]}" for row in pack.rows(split)]


def test_it_is_calibrated_on_train_scored_on_val_and_has_its_own_thresholds(project, monkeypatch):
    given = []
    monkeypatch.setattr(int8, "Quantizer", lambda *a: given.extend(a[1]) or quantize.Quantizer(*a))
    printed = run(*EXPORT, "--any-size")
    release, export = (load_model(Path(folder)) for folder in ("artifacts/release", "out"))
    train = [release.preprocess(name) for name in names("train")]
    assert np.array_equal(np.concatenate(given), train)
    release, export = release.manifest, export.manifest
    assert (
        export.int8 and export.any_size and b"QuantizeLinear" in Path("out/model.onnx").read_bytes()
    )
    assert all(text in printed for text in ("On val, 60 images", "size, MB", "ms a photo"))

    answers = list(Predictor("out").predict_many(names("val")))
    right = [one.label == ("red", "green", "blue")[n % 3] for n, one in enumerate(answers)]
    before = json.loads(Path("metrics/eval.json").read_bytes())["val"]["acc1"]
    assert re.search(rf"acc1 +{before:.2f} +{100 * np.mean(right):.2f}  \S+ \(95%: ", printed)
    # Of 60 images, 0.05 leaves two beyond the limit, and all others have their class accepted.
    assert [one.decision for one in answers].count("reject") == 2
    own, theirs = export.decisions.triage, release.decisions.triage
    assert own.reject.distance != theirs.reject.distance and own.accept.label != theirs.accept.label


def test_a_layer_that_8_bits_would_spoil_stays_in_float(project, monkeypatch):
    def coarse(low, high, grid=quantize._grid):
        factor = 200 if low.min() < 0 else 1  # only the first layer's input is signed
        return grid(low * factor, high * factor)

    monkeypatch.setattr(quantize, "_grid", coarse)
    assert "Kept in float: the 1 most sensitive" in run(*EXPORT)
    photos = names("val") + names("test")
    before, after = (
        np.array([one.codes[0] for one in Predictor(model).predict_many(photos)])
        for model in ("artifacts/release", "out")
    )
    assert (before == after).mean(axis=0).min() >= 0.98
    weights = quantize.onnx.load("out/model.onnx").graph.initializer
    kernels = [quantize.numpy_helper.to_array(one) for one in weights if len(one.dims) == 4]
    assert [one.dtype for one in kernels if one.shape[1:] == (3, 3, 3)] == [np.float32]
    # Without VNNI, two products of a byte and a weight are added in an int16.
    largest = max(int(np.abs(one).max()) for one in kernels if one.dtype == np.int8)
    assert 2 * 255 * largest < 2**15


def test_onnx_runtime_leaves_a_float_layer_between_two_int8_ones_in_float(tmp_path):
    model = quantize.onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        three (uint8[N, 3, 9, 9] images) => (float[N, 3] probabilities, float[N, 3] features) {
            pixels = Cast<to = 1>(images)
            first = Conv(pixels, a)
            second = Conv(first, b)
            third = Conv(second, c)
            features = ReduceMean<axes = [2, 3], keepdims = 0>(third)
            logits = MatMul(features, head)
            probabilities = Softmax(logits)
        }""")
    rng, file = np.random.default_rng(0), tmp_path / "a.onnx"
    for name, shape in (dict.fromkeys("abc", (3, 3, 3, 3)) | {"head": (3, 3)}).items():
        weights = rng.normal(size=shape).astype(np.float32)
        model.graph.initializer.append(quantize.numpy_helper.from_array(weights, name))
    quantize.onnx.save(model, file)
    quantizer = quantize.Quantizer(file, [rng.integers(256, size=(2, 3, 9, 9), dtype=np.uint8)])
    options = load_onnxruntime().SessionOptions()
    options.optimized_model_filepath = str(file)
    onnx_session(quantizer.corrected(list(quantizer.sizes)[::2]), options)
    kinds = [node.op_type for node in quantize.onnx.load(file).graph.node]
    assert [kind for kind in kinds if "Conv" in kind] == ["QLinearConv", "Conv", "QLinearConv"]


def test_a_clear_loss_is_refused_unless_forced(project, monkeypatch):
    grid = quantize._grid  # with a step so wide, every layer's input rounds to zero
    monkeypatch.setattr(quantize, "_grid", lambda low, high: grid(low * 1000, high * 1000))
    assert "clearly worse on val in acc1" in run(*EXPORT, ok=False)
    assert not Path("out").exists()
    assert "--force keeps it" in run(*EXPORT, "--force")
    assert load_model(Path("out")).manifest.int8


def test_a_large_loss_is_refused_where_val_is_too_small_to_prove_it(project, capsys):
    model, pack = load_model(Path("artifacts/release")), Pack(Path("artifacts/data"))
    rows = pack.rows("val")[:12]
    right = np.full((12, model.manifest.space.width), 0.01)
    right[np.arange(12), pack.labels[rows, 0]] = 0.98
    one_wrong = right.copy()
    one_wrong[0, :3] = np.roll(right[0, :3], 1)
    assert int8._losses(model.manifest, pack, rows, [right, one_wrong]) == ["acc1"]
    assert re.search(r"acc1 .* -8.33 \(95%: \S+ to \+", capsys.readouterr().out)


def test_val_leaves_out_what_the_model_was_trained_on(project, capsys):
    folder, pack = Path("artifacts/release"), Pack(Path("artifacts/data"))
    val = pack.rows("val")

    def trained_on(digests):
        np.save(folder / "trained_on.npy", digests)
        write_model_config(folder, read_model_config(folder))

    trained_on(pack.image_digests[val[:7]])
    assert np.array_equal(int8.int8_data(load_model(folder))[1], val[7:])
    assert "trained on them: 7 images" in capsys.readouterr().out
    trained_on(pack.image_digests)
    assert "no labelled image that is new" in run(*EXPORT, ok=False)


def test_it_needs_the_models_own_data(project):
    write_model(Path("artifacts/other"), write_images(Path("other")))
    assert "has other labels" in run("export", "artifacts/other", *EXPORT[2:], ok=False)
    Path("artifacts/data").rename("moved")
    assert "there is no artifacts/data" in run(*EXPORT, ok=False)


@pytest.mark.parametrize("layer_scale", [False, True])
def test_a_transformers_linear_layers_shrink_and_keep_its_answers(
    tmp_path, monkeypatch, layer_scale
):
    monkeypatch.setitem(ARGS, "vit_tiny", ARGS["vit_tiny"] | {"layer_scale": layer_scale})
    monkeypatch.setattr(LayerScale.__init__, "__defaults__", (-0.3,))  # a gain of 1 proves nothing
    files = write_images(tmp_path / "photos", 12)
    model, out = write_model(tmp_path / "model", files, "vit_tiny"), tmp_path / "out"
    run("export", str(model), "--format", "onnx", "--out", str(out), "--images", str(files[0]))
    images = np.stack(list(map(load_model(out).preprocess, files)))
    quantizer = quantize.Quantizer(out / "model.onnx", [images])
    small = quantizer.corrected(quantizer.sizes)
    quantize.onnx.checker.check_model(small)
    before, after = (onnx_runner(one)(images).probabilities for one in (out / "model.onnx", small))
    assert 0 < np.abs(after - before).max() < 0.05
    drift = np.log(after[:, 0] / after[:, 1]) - np.log(before[:, 0] / before[:, 1])
    assert abs(drift.mean()) < 1e-4 < drift.std()
    weights = quantize.onnx.load_from_string(small).graph.initializer
    int8_matrices = [one for one in weights if one.data_type == one.INT8 and len(one.dims) == 2]
    assert len(int8_matrices) == 2 * 4  # of each block, and not the head
