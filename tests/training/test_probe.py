"""A head on a frozen backbone: standardised features, weight decay by count, and val's choice."""

import shutil
from types import SimpleNamespace

import numpy as np
import paddle
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from tests.support.made_project import MIXED
from trainer.commands.doctor.trial import DATA, StopAfter, make_photos
from trainer.core.errors import Interrupted, UserError
from trainer.core.params import parse_section
from trainer.data.loader import plain_images
from trainer.data.pack import Pack
from trainer.inference.load import load_model
from trainer.ingest.config import DataParams
from trainer.ingest.prepare import prepare
from trainer.metrics.eval_prediction import plain_loss, to_probabilities
from trainer.models.heads import Head, QueryHead, Standardizer
from trainer.training import probe
from trainer.training.checkpoints import read_checkpoint
from trainer.training.config import TrainParams
from trainer.training.validation import Validator

AUTO = {"freeze": True, "features": "auto"}
ADAM = {"type": "Adam", "args": {"weight_decay": "auto"}}
PLAIN = {"optimizer": ADAM, "augment": {}, "ema": None, "clip_norm": None, "lr": 0.1}


def features_and_logits(run, split):
    pack, model = Pack(run.pack), load_model(run.folder / "model", exports=False)
    images = plain_images(pack, model.config.preprocessing, pack.rows(split))
    return model.features(images), model.logits(images)


def test_standardised_features_have_mean_0_and_variances_that_add_up_to_1():
    features = np.random.default_rng(0).normal([500, -3, 0, 0], [2, 3, 0.01, 0], (5000, 4))
    standardizer = Standardizer(4)
    standardizer.fit(features.astype(np.float32), [2, 2])
    found = standardizer(paddle.to_tensor(features, "float32")).numpy()
    assert found.mean(axis=0) == pytest.approx([0] * 4, abs=1e-4)
    assert found.var(axis=0) == pytest.approx([0.25, 0.25, 0.25, 0], abs=0.005)


def test_the_last_of_many_depths_gets_a_third_of_the_variance():
    head = Head(8, 2, standardized=True)
    widths = {"depth_widths": [2, 2, 2, 1, 1], "last_width": 1, "feature_width": 8}
    features = np.random.default_rng(0).normal(3, 2, (500, 8)).astype(np.float32)
    probe.fit_standardizers(SimpleNamespace(head=head, colours=None, **widths), features)
    found = head.standardizer(paddle.to_tensor(features)).numpy().var(axis=0)
    assert found == pytest.approx([2 / 21] * 7 + [1 / 3], rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("images", [12, 90])
def test_the_head_is_scikit_learns_logistic_regression_at_one_strength(trial, tmp_path, images):
    make_photos(tmp_path / "photos", train=images, val=0)
    data = DataParams(path=str(tmp_path / "photos"), **DATA | {"split": {"val": 0}})
    prepare(data, tmp_path / "pack", tmp_path / "data.json")
    pack = Pack(tmp_path / "pack")
    whole = {"batch_size": images, "accum_steps": 1, "epochs": 60, "lr": 0.6}
    whole["optimizer"] = {"type": "Adam", "args": {"weight_decay": "auto", "beta1": 0.7}}
    run = trial({"freeze": True}, pack=pack.folder, **PLAIN | whole).run()
    weights = run.weights()
    mean, scale = (weights[f"head.standardizer.{name}"] for name in ("mean", "scale"))
    train, (test, logits) = features_and_logits(run, "train")[0], features_and_logits(run, "test")
    peer = LogisticRegression(C=1 / probe.PRIOR, tol=1e-8, max_iter=1000)
    peer.fit((train - mean) * scale, pack.labels[pack.rows("train"), 0])
    expected = peer.predict_proba((test - mean) * scale)
    assert to_probabilities(pack.space, logits)[:, :3] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("better", ["last", "layers"])
def test_auto_saves_the_head_that_val_prefers(trial, monkeypatch, better):
    real, turns = Validator.__call__, iter(["layers", "last"] * 3)
    monkeypatch.setattr(
        Validator, "__call__", lambda *args: real(*args) | {"acc1": 100 * (next(turns) == better)}
    )
    run = trial(AUTO, **PLAIN, select_by="acc1").run()
    pack, logits = Pack(run.pack), features_and_logits(run, "val")[1]
    assert run.metrics()["features"] == better
    assert run.history()[0][f"val_score_{better}"] == 100
    found = plain_loss(pack.space, pack.labels[pack.rows("val")], logits)
    assert found == pytest.approx(run.metrics()["val"]["loss"], abs=1e-5)
    assert run.weights()["head.weight"][0, :3].any() == (better == "layers")


def test_each_attribute_takes_the_strength_with_its_least_loss_on_val():
    labels = np.array([[0, 1, 0, 1], [0, 0, 1, -1]])
    right = np.array([[1, 1, 0, 0, 1], [-1, 0, 1, 0, 0]], np.float32)
    logits = {"": right, "prior5": right * [2, 0, 0, 0, 1], "prior25": right * [0, 2, 2, 0, 1]}
    assert probe.best_by_attribute(MIXED, labels, logits) == {"hat": "prior5", "colour": "prior25"}


def test_each_output_reads_the_patches_that_its_query_attends_to():
    rng, head = np.random.default_rng(0), QueryHead(colours=2, patches=[5, 3], last=4, outputs=6)
    features = rng.normal(7, 2, (40, 21)).astype(np.float32)
    head.standardizer.fit(head.sample(features), head.widths)
    head.weight.set_value(weight := rng.normal(0, 3, (12, 6)).astype(np.float32))
    head.bias.set_value(bias := rng.normal(0, 1, 6).astype(np.float32))
    mean, scale = head.standardizer.mean.numpy(), head.standardizer.scale.numpy()
    assert mean[2:5] == pytest.approx(features[:, 2:17].reshape(-1, 3).mean(axis=0), abs=0.1)
    for own, found in zip(features, head(paddle.to_tensor(features)).numpy(), strict=True):
        patches = (own[2:17].reshape(5, 3) - mean[2:5]) * scale[2:5]
        for output, column in enumerate(weight.T):
            pooled = softmax(patches @ column[2:5]) @ patches
            plain = (np.r_[own[:2], [0] * 6, own[17:]] - mean) * scale
            plain[2:8] = [0, 0, 0, *pooled]
            assert found[output] == pytest.approx(plain @ column + bias[output], abs=1e-4)


@pytest.mark.parametrize("features", ["bands", "queries"])
def test_the_saved_head_has_the_chosen_strengths_and_no_shift(trial, monkeypatch, features):
    monkeypatch.setattr(Validator, "choose_heads", lambda *args: {"stripe": "prior25"})
    loss = {"binary": {"type": "focal", "args": {"alpha": 0.9}}}
    run = trial(AUTO | {"features": features}, **PLAIN, loss=loss).run()
    pack, logits = Pack(run.pack), features_and_logits(run, "val")[1]
    found = plain_loss(pack.space, pack.labels[pack.rows("val")], logits)
    assert found == pytest.approx(run.metrics()["val"]["loss"], abs=1e-5)
    sizes = np.abs(run.weights()["head.weight"]).mean(axis=0)
    assert sizes[4:].max() < sizes[:3].min() / 2


@pytest.mark.slow
def test_each_head_of_auto_learns_as_it_would_alone(trial):
    alone = [
        trial(AUTO | {"features": features}, **PLAIN, epochs=8).run().history()[-1]["train_loss"]
        for features in ("layers", "last")
    ]
    both = trial(AUTO, **PLAIN, epochs=8).run().history()[-1]
    assert both["train_loss"] == pytest.approx(np.mean(alone), rel=0.02)


def test_later_experiments_reuse_the_features(trial, capsys):
    run = trial(AUTO, **PLAIN, epochs=1).run()
    assert " 0 reused" in capsys.readouterr().out
    run.model = AUTO | {"features": "layers"}
    run.run()
    assert " 0 computed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("features", "changes"),
    [
        ("auto", {"ema": 0.9}),
        ("auto", {"augment": {"flip": 0.5}, "fast_paths": False}),
        ("queries", {"ema": 0.9}),
    ],
)
def test_a_stopped_choice_resumes_to_the_same_bytes(trial, features, changes):
    broken = trial(model := AUTO | {"features": features}, **PLAIN | changes)
    for looks in (2, 5, 14):
        with pytest.raises(Interrupted):
            broken.run(StopAfter(looks))
    assert broken.run().outputs() == trial(model, **PLAIN | changes).run().outputs()


def test_queries_that_would_not_fit_in_memory_are_refused(trial, monkeypatch):
    monkeypatch.setattr(
        "psutil.virtual_memory", lambda: SimpleNamespace(total=1000, available=1000)
    )
    with pytest.raises(UserError, match=r"images' features needs over.*model\.features"):
        trial(AUTO | {"features": "queries"}, **PLAIN).run()


def test_fine_tuning_starts_from_the_probes_answers(trial, tmp_path, monkeypatch):
    first = trial(AUTO, **PLAIN).run()
    monkeypatch.chdir(tmp_path)
    shutil.copytree(first.folder / "model", "data/weights/probe")
    model = {"pretrained": "data/weights/probe", "features": "layers", "freeze": 2}
    second = trial(model, lr=1e-12, epochs=1).run()
    expected = features_and_logits(first, "val")[1]
    assert features_and_logits(second, "val")[1] == pytest.approx(expected, abs=1e-3)


def test_a_checkpoint_without_stronger_heads_trains_on_without_them(trial, monkeypatch):
    run = trial(AUTO, **PLAIN)
    with monkeypatch.context() as before, pytest.raises(Interrupted):
        before.setattr("trainer.training.probe.add_stronger_heads", lambda network: None)
        run.run(StopAfter(2))
    assert not any("prior" in key for key in run.run().history()[-1])


def test_the_second_head_keeps_its_names_in_checkpoints(trial):
    run = trial(AUTO, **PLAIN, fast_paths=False, epochs=1).run()
    tensors = read_checkpoint(next(run.folder.glob("runs/*/checkpoints/0*"))).tensors
    assert {"rival.weight", "rival.bias"} < set(tensors["model"])
    assert "rivalrivalhead_0.w_0_moment1_0" in tensors["optimizer"]


def test_auto_weight_decay_is_refused_where_it_has_no_meaning(trial):
    with pytest.raises(UserError, match=r"for a head alone, with model\.freeze: true"):
        trial(optimizer=ADAM).run()
    with pytest.raises(UserError, match="Set type: Adam"):
        train = {"lr": 0.1, "optimizer": ADAM | {"type": "AdamW"}}
        parse_section({"train": train}, "train", TrainParams)
