import shutil
from pathlib import Path

import pytest

from trainer.commands.doctor.trial import DATA, Trial, make_photos
from trainer.evaluation.config import EvaluateParams
from trainer.evaluation.job import run_evaluation
from trainer.ingest.config import DataParams
from trainer.ingest.prepare import prepare
from trainer.runtime.config import RuntimeParams


@pytest.fixture(scope="session")
def _evaluated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.delenv("DVC_ROOT", raising=False)
        make_photos(Path("photos"), train=96, val=60, test=30)
        table = Path("photos/labels.csv")  # one wrong label, so that test has a mistake
        table.write_text(table.read_text().replace("156.png,test,red", "156.png,test,blue"))
        data = Path("artifacts/data").resolve()
        prepare(DataParams(path="photos", **DATA), data, Path("metrics/data.json"))
        train = {"threads": 1, "accum_steps": 1, "ema": None, "augment": {}}
        Trial(data, data.parent, train).run()
        params = {"accept": {"precision": 0.8}, "reject": 0.05, "resamples": 100}
        run_evaluation(EvaluateParams.model_validate(params), RuntimeParams())
    return folder


@pytest.fixture
def project(_evaluated, tmp_path, monkeypatch):
    """The working folder: photos/, and artifacts/ of a tiny convnet that accepts and rejects."""
    monkeypatch.chdir(shutil.copytree(_evaluated, tmp_path / "project"))
