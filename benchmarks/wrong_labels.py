"""How many of a tenth of the labels, changed at random, `oarlock review` ranks first.

    python -m benchmarks.wrong_labels PACK FEATURES.npy [PYTHON]

FEATURES.npy is written from review's default backbone unless it exists. PYTHON is an interpreter
that has cleanlab, which is then given the same features and labels.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from trainer.commands.review.job import choose_backbone, pack_features, rank_labels
from trainer.commands.review.suspects import standardised
from trainer.data.pack import Pack
from trainer.models.config import ModelParams
from trainer.runtime.config import RuntimeParams

_SEEDS = range(5)
# cleanlab ranks from a classifier's out-of-fold probabilities. It gets two: scikit-learn's default,
# and a strongly regularised one.
_PEER = """
import sys
import numpy as np
from cleanlab.classification import CleanLearning
from sklearn.linear_model import LogisticRegression

given, found = np.load(sys.argv[1]), {}
for c in (1.0, 0.002):
    learner = CleanLearning(LogisticRegression(C=c, max_iter=300), seed=0,
                            find_label_issues_kwargs={"n_jobs": 1})
    issues = learner.find_label_issues(given["features"], given["labels"])
    found[f"cleanlab, C={c}"] = np.stack([-issues["label_quality"], issues["is_label_issue"]])
np.savez(sys.argv[1], **found)
"""


def cleanlab(python: str, features: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "exchange.npz")
        np.savez(file, features=features, labels=labels)
        subprocess.run([python, "-c", _PEER, str(file)], check=True)
        with np.load(file) as found:
            return dict(found)


def main(pack: Pack, kept: Path, python: str | None) -> None:
    if not kept.exists():
        backbone = choose_backbone(ModelParams(), pack, None, None)
        np.save(kept, pack_features(backbone, pack, "auto", RuntimeParams()))
    features, truth = standardised(np.load(kept)), pack.labels[:, 0].copy()
    classes, fractions = len(pack.space.classes), dict[str, list[list[float]]]()
    for seed in _SEEDS:
        rng, labels = np.random.default_rng(seed), truth.copy()
        wrong = rng.choice(len(truth), len(truth) // 10, replace=False)
        labels[wrong] = (truth[wrong] + rng.integers(1, classes, len(wrong))) % classes
        pack.labels[:, 0] = labels
        cells = rank_labels(pack, features)[0]
        cells = np.sort(cells[cells["column"] == 0], order="row")
        found = {"oarlock": np.stack([cells["score"], cells["flagged"]])}
        found |= cleanlab(python, features, labels) if python else {}
        for name, (score, flagged) in found.items():
            hits = flagged[wrong].sum()
            top = np.isin(np.argsort(-score)[: len(wrong)], wrong).mean()
            fractions.setdefault(name, []).append([top, hits / flagged.sum(), hits / len(wrong)])
    for name, rounds in fractions.items():
        tops, precisions, recalls = 100 * np.array(rounds).T
        print(
            f"{name}: top N {tops.mean():.1f}% ({tops.min():.1f} to {tops.max():.1f}); "
            f"flagged: precision {precisions.mean():.1f}%, recall {recalls.mean():.1f}%"
        )


if __name__ == "__main__":
    main(Pack(Path(sys.argv[1])), Path(sys.argv[2]), next(iter(sys.argv[3:]), None))
