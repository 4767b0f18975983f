"""Many classes are scored a few rows at a time, and stored compactly."""

import json
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import softmax
from sklearn.metrics import average_precision_score, log_loss, top_k_accuracy_score

from tests.support.made_project import MIXED, evaluate, made_labels, made_logits
from trainer.commands.experiments.comparison import Comparison
from trainer.core.errors import UserError
from trainer.core.labels import LabelSpace
from trainer.metrics import arrays as blocks
from trainer.metrics.eval_prediction import outcome_of
from trainer.metrics.predictions import PredictionsFile
from trainer.metrics.scores import headline
from trainer.report.charts import class_curves

FILE = PredictionsFile(Path("artifacts/eval/test.parquet"), "test")
WIDE = LabelSpace(tuple(map(str, range(2000))))


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def made(space, images):
    rng = np.random.default_rng(0)
    labels = made_labels(space, images, rng)
    return labels, 3 * made_logits(space, labels, rng, 3)


def test_the_size_of_a_block_changes_no_score(monkeypatch):
    def results():
        tuned = {"threshold": "tuned", "temperature": "tuned", "resamples": 100}
        scores = evaluate(MIXED, *made(MIXED, 150), np.arange(150) % 3, **tuned)
        details = json.loads(Path("artifacts/eval/details.json").read_bytes())
        return scores, details, pq.read_table(FILE.source).to_pylist()

    whole = results()
    monkeypatch.setattr(blocks, "_CELLS", 80)
    assert results() == whole
    assert pq.ParquetFile(FILE.source).num_row_groups == 8


def test_many_attributes_score_the_same_in_narrow_types(monkeypatch):
    labels, logits = made(MIXED, 150)
    tuned = {"threshold": "tuned", "temperature": "tuned", "resamples": 100}
    wide = evaluate(MIXED, labels, logits / 3, np.arange(150) % 3, **tuned)
    monkeypatch.setattr("trainer.core.labels._MANY_OUTPUTS", 0)
    assert evaluate(MIXED, labels.astype(np.int8), logits / 3, np.arange(150) % 3, **tuned) == wide
    read = FILE.read()
    assert read.probability.dtype == read.answers.confidences.dtype == np.float32


def test_many_classes_keep_their_columns_and_scores_in_twice_their_logits():
    labels, logits = made(WIDE, 600)
    scores = evaluate(WIDE, labels, logits, 2, resamples=100)["test"]
    exact, every = softmax(logits.astype(float), axis=1), range(2000)
    assert scores["loss"] == pytest.approx(log_loss(labels[:, 0], exact, labels=every), abs=1e-5)
    for k in (1, 5):
        share = top_k_accuracy_score(labels[:, 0], logits, k=k, labels=every)
        assert (
            scores[f"acc{k}"]
            == headline(outcome_of(FILE.read()))[f"acc{k}"]
            == round(100 * share, 4)
        )
    assert FILE.source.stat().st_size < 2 * logits.nbytes
    table = pq.read_table(FILE.source)
    assert table.schema.field("probabilities").type.value_type == pa.float64()
    stored = np.stack(table["probabilities"].to_numpy())
    np.testing.assert_allclose(stored, exact, rtol=2**-23)
    np.testing.assert_allclose(stored.max(axis=1), exact.max(axis=1), rtol=1e-12)
    assert np.array_equal(np.stack(table["logits"].to_numpy()), logits)


@pytest.mark.slow
def test_only_the_logits_are_ever_held_whole(monkeypatch):
    monkeypatch.setattr(blocks, "_CELLS", 1 << 16)
    labels, logits = made(WIDE, 2000)
    tracemalloc.start()
    try:
        evaluate(WIDE, labels, logits, 2, resamples=100, temperature=2.0)
        assert tracemalloc.get_traced_memory()[1] < 1.7 * logits.nbytes
        tracemalloc.reset_peak()
        Comparison([FILE.read()], [FILE.read()], 100)
        assert tracemalloc.get_traced_memory()[1] < 0.7 * logits.nbytes
    finally:
        tracemalloc.stop()


def test_the_classes_curves_from_blocks_have_sklearns_average_precision(monkeypatch):
    monkeypatch.setattr(blocks, "_CELLS", 80)
    labels, logits = made(MIXED, 90)
    labels[::7, 0], labels[labels[:, 0] == 2, 0] = -1, 0
    evaluate(MIXED, labels, np.sign(logits), 2, resamples=100)  # with ties
    known = labels[:, 0] >= 0
    stored = np.concatenate(list(FILE.blocks("probabilities")))[known]
    curves = class_curves(outcome_of(FILE.read()), FILE)
    found = {MIXED.classes[i]: 100 * curve.mean() for i, curve in curves}
    assert found == pytest.approx(
        {
            name: 100 * average_precision_score(labels[known, 0] == i, stored[:, i])
            for i, name in enumerate(MIXED.classes)
            if i != 2
        }
    )


def test_what_cannot_fit_the_memory_is_refused_before_the_model_runs(monkeypatch):
    labels, logits = made(MIXED, 300)
    evaluate(MIXED, labels, logits, 2, resamples=100)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=logits.nbytes))
    with pytest.raises(UserError, match="Scoring 300 images on 11 outputs needs over"):
        evaluate(MIXED, labels, None, 2)
    with pytest.raises(UserError, match="Comparing 2 runs' attribute outputs needs over"):
        Comparison([FILE.read()], [FILE.read()])


def test_a_damaged_block_is_named_as_damage():
    evaluate(WIDE, *made(WIDE, 20), 2, resamples=100)
    page = pq.read_metadata(FILE.source).row_group(0).column(4).data_page_offset
    with FILE.source.open("r+b") as file:
        file.seek(page)
        file.write(bytes(500))
    with pytest.raises(UserError, match="test is damaged"):
        FILE.read()
