"""A model folder's checksums, and model.json."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.models.test_backbones import build
from trainer.core.errors import UserError
from trainer.models.config import ModelParams
from trainer.models.model_folder import read_model_config, write_model_config
from trainer.models.pretrained_weights import find_pretrained
from trainer.models.store import load_network, save_model, weights_of

STORED = Path(__file__).resolve().parents[1] / "stored"
FILES = ["model.json", "model.sha256", "params.yaml", "trained_on.npy", "weights.safetensors"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config, network = build("convnet", {"widths": [2]})
    path = Path("data/weights/model")
    save_model(path, config, weights_of(network), {"train": {"seed": 0}}, np.arange(3))
    return path


@pytest.mark.parametrize("name", FILES)
def test_a_flipped_bit_in_any_file_is_refused(folder, name):
    whole = (folder / name).read_bytes()
    for place in np.linspace(0, len(whole) - 1, 25, dtype=int):
        flipped = bytearray(whole)
        flipped[place] ^= 1
        (folder / name).write_bytes(flipped)
        with pytest.raises(UserError, match=r"damaged|lacks"):
            load_network(folder)
    with pytest.raises(UserError, match=r"damaged|lacks"):
        find_pretrained(ModelParams(type="auto", pretrained=str(folder)))


@pytest.mark.parametrize("name", FILES[1:])
def test_a_missing_file_is_named(folder, name):
    (folder / name).unlink()
    with pytest.raises(UserError, match=f"lacks {name}"):
        load_network(folder)


def test_a_version_that_is_damaged_to_an_older_one_is_still_checked(folder):
    file = folder / "model.json"
    file.write_bytes(file.read_bytes().replace(b'"format_version": 3', b'"format_version": 2'))
    with pytest.raises(UserError, match="does not match its checksum"):
        read_model_config(folder)


def test_windows_line_endings_are_no_damage(folder):
    before = read_model_config(folder)
    for name in FILES[:3]:
        (folder / name).write_bytes((folder / name).read_bytes().replace(b"\n", b"\r\n"))
    assert load_network(folder)[0] == before


def test_an_edited_file_opens_once_its_checksum_is_deleted_and_is_still_validated(folder):
    file, checksums = folder / "model.json", folder / "model.sha256"
    about = json.loads(file.read_bytes())
    about["labels"]["classes"][0] = "renamed"
    file.write_text(json.dumps(about))
    with pytest.raises(UserError, match=r"delete its line in model\.sha256"):
        read_model_config(folder)
    checksums.write_text(checksums.read_text().partition("model.json\n")[2])
    assert load_network(folder)[0].space.classes[0] == "renamed"
    about["view"]["height"] = "40"
    file.write_text(json.dumps(about))
    with pytest.raises(UserError, match=r"damaged at view\.height"):
        read_model_config(folder)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_older_folder_opens_without_checksums_and_is_written_back_whole(version, tmp_path):
    folder = shutil.copytree(STORED / version / "artifacts/release", tmp_path / "release")
    config, _ = load_network(folder)
    write_model_config(folder, config)
    assert json.loads((folder / "model.json").read_bytes())["format_version"] == 3
    assert load_network(folder)[0] == config
