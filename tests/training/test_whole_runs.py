"""Whole runs: what is chosen, saved and shown."""

import json
import shutil

import numpy as np
import paddle
import pytest
from visualdl import LogReader

from trainer.commands.doctor.checks import CHECKS
from trainer.commands.doctor.trial import StopAfter, make_pack
from trainer.core.errors import Interrupted, UserError
from trainer.data.pack import Pack
from trainer.inference.load import load_model
from trainer.metrics.eval_prediction import plain_loss
from trainer.models.backbones.convnet import ConvNet
from trainer.models.network import Network
from trainer.runtime.cuda import UnsupportedPrecision
from trainer.runtime.device import gpu_count
from trainer.training.checkpoints import Checkpoints
from trainer.training.validation import Validator


def run_folder(run):
    (folder,) = run.folder.glob("runs/*-*")
    return folder


def curves(run):
    reader = LogReader(file_path=str(run_folder(run) / "vdlrecords.oarlock.log"))
    tags = reader.get_tags()
    return tags, {
        t: [(p.id, p.value) for p in reader.get_data("scalar", t)] for t in tags["scalar"]
    }


def script_val(monkeypatch, losses):
    """Make validation report these losses in turn, for raw weights and then EMA."""
    values = iter(losses)
    monkeypatch.setattr(Validator, "__call__", lambda *_: {"loss": next(values)})


@pytest.mark.slow
@pytest.mark.parametrize(
    "check",
    [pytest.param(c, id=c.name, marks=[pytest.mark.gpu] if c.gpus else []) for c in CHECKS],
)
def test_doctor_check_passes(check, tiny_pack, tmp_path):
    if check.gpus > gpu_count():
        pytest.skip("needs more GPUs")
    try:
        assert check.run(tiny_pack, tmp_path)
    except UnsupportedPrecision as error:
        pytest.skip(str(error))


def test_the_saved_weights_are_those_that_were_validated(trial, tiny_pack):
    run = trial(select_by="loss").run()
    pack = Pack(tiny_pack)
    logits = load_model(run.folder / "model", exports=False).over(pack, 5, 0).logits("val")
    best = min(row[key] for row in run.history() for key in ("val_loss", "ema_loss"))
    assert run.metrics()["val"]["loss"] == best
    loss = plain_loss(pack.space, pack.labels[pack.rows("val")], logits)
    assert loss == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize(("losses", "kind"), [([5, 4, 3, 1], "ema"), ([5, 4, 1, 3], "model")])
def test_ema_or_raw_weights_are_saved_whichever_scored_best(trial, monkeypatch, losses, kind):
    script_val(monkeypatch, losses)
    run = trial(select_by="loss", epochs=2).run()
    _, last = Checkpoints(run_folder(run)).latest(print)
    other = last.tensors["model" if kind == "ema" else "ema"]
    assert all(np.array_equal(run.weights()[k], v) for k, v in last.tensors[kind].items())
    assert not np.array_equal(run.weights()["head.weight"], other["head.weight"])


def test_a_layer_with_two_names_is_saved_with_its_best_weights_under_both(trial, monkeypatch):
    build = ConvNet.__init__

    def with_alias(self, *args, **kwargs):
        build(self, *args, **kwargs)
        self.alias = self.blocks[0]

    monkeypatch.setattr(ConvNet, "__init__", with_alias)
    script_val(monkeypatch, [1, 2, 3])
    run = trial(select_by="loss", ema=None).run()
    _, last = Checkpoints(run_folder(run)).latest(print)
    weights = run.weights()
    for name in ("0.weight", "1._mean"):
        assert np.array_equal(
            weights[f"backbone.alias.{name}"], weights[f"backbone.blocks.0.{name}"]
        )
    assert all(np.array_equal(weights[name], best) for name, best in last.tensors["best"].items())
    assert not np.array_equal(weights["head.weight"], last.tensors["model"]["head.weight"])


def test_a_changing_buffer_that_a_checkpoint_would_miss_is_refused(trial, monkeypatch):
    build, forward = ConvNet.__init__, ConvNet.forward

    def with_counter(self, *args, **kwargs):
        build(self, *args, **kwargs)
        self.register_buffer("calls", paddle.zeros([1], "int64"))

    def counting(self, images):
        paddle.assign(self.calls + 1, self.calls)
        return forward(self, images)

    monkeypatch.setattr(ConvNet, "__init__", with_counter)
    monkeypatch.setattr(ConvNet, "forward", counting)
    with pytest.raises(UserError, match=r"changes backbone\.calls as it trains"):
        trial().run()


def test_the_best_score_is_remembered_on_resume(trial, monkeypatch):
    script_val(monkeypatch, [1, 2, 3])
    run = trial(select_by="loss", ema=None)
    with pytest.raises(Interrupted):
        run.run(StopAfter(7))
    assert run.run().metrics()["best_epoch"] == 1


def test_the_lower_val_loss_decides_between_equal_scores_only(trial, monkeypatch):
    pairs = iter([(90, 0.5), (90, 0.3), (90, 0.4), (80, 0.1)])
    monkeypatch.setattr(
        Validator, "__call__", lambda *_: dict(zip(("acc1", "loss"), next(pairs), strict=True))
    )
    assert trial(select_by="acc1", ema=None, epochs=4).run().metrics()["best_epoch"] == 2


def test_early_stopping_counts_epochs_since_the_best(trial, monkeypatch):
    script_val(monkeypatch, [3, 1, 2, 1, 0])
    metrics = trial(select_by="loss", ema=None, epochs=9, early_stopping=2).run().metrics()
    assert (metrics["epochs"], metrics["best_epoch"]) == (4, 2)


def test_test_labels_change_nothing_in_training(trial, tiny_pack, tmp_path):
    other = shutil.copytree(tiny_pack, tmp_path / "other")
    labels, rows = np.load(other / "labels.npy"), Pack(other).rows("test")
    labels[rows] = np.roll(labels[rows], 1, axis=0)
    np.save(other / "labels.npy", labels)
    assert trial(pack=other).run().outputs() == trial().run().outputs()


@pytest.mark.parametrize(("threads", "expected"), [("auto", 3), (2, 2)])
def test_threads_follow_omp_num_threads_unless_they_are_set(trial, monkeypatch, threads, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert trial({"image_size": [64, 64]}, threads=threads).job().threads == expected


def test_the_seed_decides_the_result(trial):
    assert trial(seed=1).run().history() != trial(seed=2).run().history()


def test_with_no_val_split_the_last_weights_are_kept(trial, tmp_path):
    make_pack(tmp_path / "data")
    pack = tmp_path / "data" / "pack"
    index = np.load(pack / "index.npy")
    index["split"][index["split"] == 1] = 2
    np.save(pack / "index.npy", index)
    run = trial(pack=pack).run()
    _, last = Checkpoints(run_folder(run)).latest(print)
    assert np.array_equal(run.weights()["head.weight"], last.tensors["model"]["head.weight"])
    assert "val" not in run.metrics()
    with pytest.raises(UserError, match="early_stopping needs a val split"):
        trial(pack=pack, early_stopping=1).run()


def test_a_metric_that_the_data_lacks_is_refused_before_training(trial, capsys):
    with pytest.raises(UserError, match=r"select_by: .* has no acc5"):
        trial(select_by="acc5").run()
    assert "epoch 1" not in capsys.readouterr().out


def fewest_found(prediction, scale=1):
    return scale * prediction.found.sum()


def test_a_users_metric_picks_the_epoch(trial):
    part = {"type": f"{__name__}:fewest_found", "args": {"scale": 2}, "higher_is_better": False}
    run = trial(metrics={"found": part}, select_by="found", ema=None).run()
    found = [(row["val_found"], row["val_loss"]) for row in run.history()]
    assert run.metrics()["best_epoch"] == 1 + found.index(min(found))
    assert len(dict(found)) > 1


def test_a_users_metric_named_score_leaves_the_score_that_drives_the_schedule_alone(trial):
    part = {"type": f"{__name__}:fewest_found", "args": {"scale": -1}}
    for row in trial(metrics={"score": part}, select_by="acc1", ema=None).run().history():
        assert row["val_metrics_score"] < 0 < row["val_score"] == row["val_acc1"]


def test_the_log_and_the_events_hold_what_the_manual_says(trial):
    run = trial(runtime={"log_every": 1}).run()
    log = (run_folder(run) / "train.log").read_text()
    assert log.startswith("model:\n")
    assert all(text in log for text in ("Paddle", "70 train", "images/s", "data wait", "left"))
    tags, scalars = curves(run)
    assert [step for step, _ in scalars["loss/binary"]] == list(range(200, 3001, 200))
    assert [step for step, _ in scalars["ema/acc1"]] == [1000, 2000, 3000]
    assert {"lr/head", "gradient/norm", "loss_scale", "mean_gradient/head.bias"} < set(scalars)
    assert tags["image"] == ["augmented"]


@pytest.mark.slow
@pytest.mark.skipif(paddle.is_compiled_with_cuda() and not gpu_count(), reason="needs a driver")
def test_profile_writes_a_trace_and_changes_no_result(trial):
    run = trial(runtime={"profile": True}).run()
    assert run.outputs() == trial().run().outputs()
    assert json.loads((run_folder(run) / "trace.json").read_text())["traceEvents"]


def test_a_resumed_run_is_one_curve(trial, monkeypatch):
    whole, broken = trial(runtime={"log_every": 1}).run(), trial(runtime={"log_every": 1})
    validate, calls = Validator.__call__, []

    def crash_in_epoch_two(*args):  # its updates were logged, and never reached a checkpoint
        calls.append(None)
        if len(calls) == 3:
            raise RuntimeError
        return validate(*args)

    monkeypatch.setattr(Validator, "__call__", crash_in_epoch_two)
    with pytest.raises(RuntimeError):
        broken.run()
    assert curves(broken.run())[1] == curves(whole)[1]


def test_a_frozen_backbone_runs_once_over_the_images(trial, monkeypatch):
    seen, features = [], Network.features
    monkeypatch.setattr(Network, "features", lambda n, x: seen.append(len(x)) or features(n, x))
    frozen = {"freeze": True}
    run = trial(frozen, augment={}).run()
    assert 70 + 21 <= sum(n for n in seen if n > 1) < 2 * (70 + 21)  # batches are padded
    seen.clear()
    run.train["lr"] = 0.02
    run.run()
    assert sum(n for n in seen if n > 1) == 0
    assert run.outputs() == trial(frozen, augment={}, lr=0.02).run().outputs()
    for file in run.folder.glob("runs/features/*/values.sqlite"):
        file.write_bytes(b"\1\1\1\1" + file.read_bytes()[4:])
    before = run.outputs()
    assert run.run().outputs() == before


def test_kept_features_train_the_head_as_the_images_would(trial):
    kept = trial({"freeze": True}, augment={}).run()
    live = trial({"freeze": True}, augment={"flip": 1e-12}).run()
    assert not list(live.folder.glob("runs/features"))
    for name, weights in live.weights().items():
        np.testing.assert_allclose(kept.weights()[name], weights, atol=1e-4)


def test_kept_features_are_not_used_for_other_weights_or_sizes(trial):
    run = trial({"freeze": True}, augment={}, epochs=1).run()
    run.train["seed"] = 1  # with no pretrained weights, the seed makes the backbone
    run.run()
    run.model["center_crop"] = 0.8
    run.run()
    assert len(list(run.folder.glob("runs/features/*"))) == 3
