import shutil

import numpy as np
import pytest

from tests.support.curated import curated, write_corrections
from tests.support.made_data import write_images
from tests.support.projects import ROOT, append
from trainer.commands.doctor.trial import make_pack
from trainer.inference.network_model import PackModel
from trainer.ingest import packing
from trainer.models.config import ModelParams
from trainer.models.model_folder import ModelConfig
from trainer.models.preprocessing import Preprocessing
from trainer.models.pretrained_weights import find_pretrained
from trainer.models.store import start_network
from trainer.runtime.identity import feature_code_digest
from trainer.runtime.precision import FLOAT32


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "data", [f"{kind}/{n}.png" for kind in "ab" for n in range(30)])
    return tmp_path / "data"


def outputs(root, cache_gb, **params):
    """The bytes of the pack, and of each image's features."""
    pack = curated(root, cache_gb, **params).pack
    # Wide enough for the fast convolutions, in which a place in the batch changes the rounding.
    start = find_pretrained(ModelParams(args={"widths": [32, 64]}))
    config = ModelConfig(
        start.architecture, pack.space, Preprocessing(12, 12), pack.settings, frozen=True
    )
    splits = dict.fromkeys(("train", "val", "test"), FLOAT32)
    network = start_network(config, start, 0)
    features = PackModel(config, network, pack, 8, 0, cache_gb=cache_gb).frozen_features(splits)
    files = {file: file.read_bytes() for file in pack.folder.rglob("*.*")}
    return files, {
        pack.names[row]: one.tobytes()
        for split in splits
        for row, one in zip(pack.rows(split), features[split], strict=True)
    }


def test_a_fixed_label_costs_nothing_and_a_new_photo_only_itself(root, capsys, monkeypatch):
    outputs(root, 1)
    write_corrections(root, "a/1.png,label,a,c", "b/2.png,,,")
    with monkeypatch.context() as patch:
        patch.setattr(packing, "read_photo", None)
        warm = outputs(root, 1)
    assert "0 computed, 59 reused" in capsys.readouterr().out
    write_images(root, ["a/15b.png", "b/0.png", "b/new.png"], first_seed=100)  # one is an edit
    grown = outputs(root, 1)
    said = capsys.readouterr().out
    assert "3 decoded, 59 reused" in said and "3 computed, 58 reused" in said
    assert [name for name in warm[1] if warm[1][name] != grown[1][name]] == ["b/0.png"]
    assert outputs(root, 0) == grown and not list(root.parent.glob("runs/*/*/*"))


def test_the_images_that_foretell_the_packs_size_are_decoded_once(root, monkeypatch):
    read, sources = packing.read_photo, []
    monkeypatch.setattr(packing, "read_photo", lambda s, how: sources.append(s) or read(s, how))
    curated(root)
    assert len(sources) == 60


def test_a_trial_pack_leaves_the_projects_cache_alone(root, capsys):
    curated(root, 1)
    make_pack(root.parent / "trial", train=3, val=1, test=1)
    curated(root, 1)
    assert "0 decoded, 60 reused" in capsys.readouterr().out


def test_other_pack_settings_reuse_nothing(root, capsys):
    outputs(root, 1)
    capsys.readouterr()
    assert outputs(root, 1, pack={"format": "jpeg"}) == outputs(root, 0, pack={"format": "jpeg"})
    assert capsys.readouterr().out.count(", 0 reused") == 4


@pytest.mark.parametrize("batch", [24, 32])
def test_features_do_not_depend_on_an_images_place_in_its_batch(root, monkeypatch, batch):
    monkeypatch.setattr("trainer.inference.network_model._CPU_BATCH", batch)
    one, other = (outputs(root, 0, split={"seed": seed})[1] for seed in (0, 1))
    assert one == other
    assert len(set(one.values())) == 60 and np.frombuffer(one["a/0.png"], np.float32).any()


def test_only_code_that_decides_features_is_in_their_key(tmp_path, monkeypatch):
    for folder in ("trainer", "plugins"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "dvc.yaml", tmp_path)
    monkeypatch.setattr("trainer.core.cache.ROOT", tmp_path)
    monkeypatch.chdir(tmp_path)
    for file, decides in (
        ("trainer/training/fit.py", False),
        ("trainer/models/network.py", True),
        ("trainer/inference/loop.py", True),
        ("plugins/train/__init__.py", True),
    ):
        before = feature_code_digest()
        append(tmp_path / file, "\n")
        assert (feature_code_digest() != before) == decides
