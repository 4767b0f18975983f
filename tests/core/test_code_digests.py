import shutil

import pytest

from tests.support.projects import ROOT, append
from trainer.core.code import STAGES, stage_digest
from trainer.runtime.identity import code_digest


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for folder in ("trainer", "plugins", "stages"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "dvc.yaml", tmp_path)
    monkeypatch.setattr("trainer.core.code.ROOT", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_clutter_changes_no_fingerprint_and_a_plug_ins_data_does(clone):
    before = code_digest()
    for folder in ("trainer/training", "plugins/train"):
        for name in (".DS_Store", ".fit.py.swp", "fit.py~", ".#fit.py", "Thumbs.db"):
            (clone / folder / name).write_text("x")
    assert code_digest() == before
    (clone / "plugins/train/priors.csv").write_text("x")
    assert code_digest() != before


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("commands/experiments/text.py", []),
        ("commands/predict.py", []),
        ("version.py", []),
        ("runtime/workers.py", ["train", "evaluate"]),
        ("report/templates/page.css", ["report"]),
        ("models/network.py", ["train", "evaluate"]),
    ],
)
def test_an_edit_changes_the_digests_of_the_stages_that_run_it(clone, file, stages):
    before = {stage: stage_digest(stage) for stage in STAGES}
    append(clone / "trainer" / file, "\n")
    assert [stage for stage in STAGES if stage_digest(stage) != before[stage]] == stages
