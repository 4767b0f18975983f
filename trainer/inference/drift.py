"""Whether new photos still resemble val: the sample that a model keeps, and the test against it."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import UserError
from ..core.files import check_version
from ..core.labels import NO_GROUP, UNKNOWN, LabelSpace
from ..metrics.answers import Answers, columns_of
from ..metrics.arrays import spread
from ..metrics.predictions import Predictions
from ..models.tensors import read_tensors, write_tensors
from .model import Model
from .ood import unit_length

VERSION = 1
DRIFT_FILE = "drift.safetensors"
FEWEST_PHOTOS = 20  # on each side
SIGNIFICANCE = 0.01
LEAST_EFFECT = 0.05  # or any large sample would drift
_KEPT_IMAGES = 1000
_PERMUTATIONS = 999
_RIDGE = 1.5  # less finds a slight change to all photos sooner; more, a few foreign ones


@dataclass(frozen=True)
class DriftReference:
    """What evaluate keeps of val. Columns are those of the label matrix."""

    features: np.ndarray  # float16 [sample, features], of unit length
    values: np.ndarray  # int32 [sample, columns]: the model's answers
    accuracy: np.ndarray  # float64 [columns], on all of val; NaN where it has no label
    threshold: np.ndarray  # likewise: the confidence that as many answers reach as are right

    @staticmethod
    def of(val: Predictions, features: np.ndarray) -> "DriftReference":
        """`features` are those of the images at `reference_sample(val.groups)`."""
        answers = val.answers
        accuracy, threshold = np.full((2, val.labels.shape[1]), np.nan)
        for i, labels in enumerate(val.labels.T):
            if (known := labels != UNKNOWN).any():
                right = answers.values[known, i] == labels[known]
                ranked = np.append(np.sort(answers.confidences[known, i]), np.inf)
                accuracy[i], threshold[i] = right.mean(), ranked[(~right).sum()]
        values = answers.values[reference_sample(val.groups)].astype(np.int32)
        return DriftReference(unit_length(features).astype(np.float16), values, accuracy, threshold)

    def write(self, folder: Path) -> None:
        write_tensors(folder / DRIFT_FILE, vars(self) | {"version": np.array([VERSION])})

    @staticmethod
    def read(folder: Path) -> "DriftReference":
        if not (file := folder / DRIFT_FILE).is_file():
            hint = "Evaluate again with `dvc repro`, and export again, without --int8."
            raise UserError(f"{folder} keeps no sample of val to measure drift against.", hint=hint)
        with suppress(KeyError, TypeError):
            arrays = read_tensors(file)
            check_version(int(arrays.pop("version")[0]), VERSION, str(file))
            return DriftReference(**arrays)
        raise UserError(f"{file} is damaged.", hint="Copy the whole folder again.")


def reference_sample(groups: np.ndarray) -> np.ndarray:
    """Positions in val, evenly spread. One image a group, since the test needs independent ones."""
    chosen = groups == NO_GROUP
    chosen[np.unique(groups, return_index=True)[1]] = True
    return np.array(spread(np.flatnonzero(chosen), _KEPT_IMAGES))


@dataclass(frozen=True)
class ColumnShift:
    column: str
    shift: float  # the total variation distance between val's answers and the new ones
    chance: float  # the shift that 95% of samples of these sizes stay within
    value: str  # the answer whose share moved most
    before: float  # its share in val
    after: float
    val_accuracy: float  # NaN where val has no label
    estimated_accuracy: float


@dataclass(frozen=True)
class Drift:
    p_value: float
    effect: float  # the share of wholly foreign photos that would make as large a difference
    change: np.ndarray  # [photos]: higher for those that set the new photos apart from val
    columns: list[ColumnShift]
    rejected: float = 0  # the share of the photos

    @property
    def found(self) -> bool:
        return self.p_value <= SIGNIFICANCE and self.effect >= LEAST_EFFECT


class Window:
    """The latest answers, and no pixels. One thread may add while another measures."""

    def __init__(self, model: Model, size: int) -> None:
        self._reference, self._space = DriftReference.read(model.folder), model.manifest.space
        model.require_features()
        self.val_size = count = len(self._reference.features)
        if count < FEWEST_PHOTOS:
            message = f"Drift needs {FEWEST_PHOTOS} val images or groups, and val had {count}."
            raise UserError(message, hint="Raise data.split.val, and run `dvc repro`.")
        self._rows: deque[tuple[object, ...]] = deque(maxlen=size)

    def add(self, features: np.ndarray | None, codes: Sequence[object], rejected: bool) -> None:
        """Of one photo. `codes` are its rows of `Answers`."""
        self._rows.append((features, *codes, rejected))

    def measure(self) -> Drift | None:
        """None while there are too few photos."""
        if len(rows := self._rows.copy()) < FEWEST_PHOTOS:
            return None
        features, values, confidences, rejected = map(np.array, zip(*rows, strict=True))
        drift = measure_drift(self._space, self._reference, features, Answers(values, confidences))
        return replace(drift, rejected=float(rejected.mean()))


def measure_drift(
    space: LabelSpace, reference: DriftReference, features: np.ndarray, answers: Answers
) -> Drift:
    """Of new photos' features and answers. The same input gives the same result."""
    rng, shifts = np.random.default_rng(0), []
    for column in columns_of(space):
        i = column.span.column
        sides = reference.values[:, i], answers.values[:, i]
        counts = [np.bincount(side, minlength=len(column.values)) for side in sides]
        before, after = (count / count.sum() for count in counts)
        pooled = np.add(*counts)
        pooled = pooled[pooled > 0] / pooled.sum()
        drawn = np.subtract(*(rng.multinomial(len(s), pooled, 200) / len(s) for s in sides))
        moved, val_accuracy = np.abs(after - before).argmax(), reference.accuracy[i]
        # Average thresholded confidence (Garg et al. 2022).
        estimate = (answers.confidences[:, i] >= reference.threshold[i]).mean()
        shift, chance = np.abs(after - before).sum(), np.quantile(np.abs(drawn).sum(axis=1), 0.95)
        most = column.values[moved], before[moved], after[moved]
        accuracies = val_accuracy, np.nan if np.isnan(val_accuracy) else estimate
        shifts.append(ColumnShift(column.title, shift / 2, float(chance) / 2, *most, *accuracies))
    return Drift(*two_sample_test(reference.features, features), shifts)


def two_sample_test(old: np.ndarray, new: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The p-value, the effect and each new row's change, as `Drift` has them.

    Kernel ridge regression tells each row's side from all the other rows. Unlike a plain maximum
    mean discrepancy, that weighs up directions in which photos seldom vary, such as exposure. Its
    matrix does not depend on the sides, so permuting them is cheap.
    """
    points = unit_length(np.concatenate([old, new]))
    distances = (2 - 2 * points @ points.T).clip(0)
    kernel = np.exp(-distances / max(2 * distances.mean(), 1e-6))
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    hat = -_RIDGE * np.linalg.inv(kernel + _RIDGE * np.eye(len(points)))
    # A row's nearest ones get no vote on it: near copies share a side even with no drift.
    near = min(len(new) // 25, len(old) // 10)
    np.put_along_axis(hat, np.argpartition(distances, near, axis=1)[:, : near + 1], 0, axis=1)
    np.fill_diagonal(hat, 0)
    hat = (hat + hat.T) / 2
    share = len(new) / len(points)
    sides = (np.arange(len(points)) >= len(old)) - share
    shuffled = np.random.default_rng(0).permuted(np.tile(sides, (_PERMUTATIONS, 1)), axis=1)
    scores = hat @ sides
    as_large = ((shuffled @ hat) * shuffled).sum(axis=1) >= scores @ sides - 1e-9
    # With a fraction f of foreign photos, the best fit has r^2 = f (1 - share) / (1 - f share).
    explained = max(0, scores @ sides) ** 2 / max((scores @ scores) * (sides @ sides), 1e-12)
    effect = explained / (1 - share + share * explained)
    return (1 + int(as_large.sum())) / (1 + _PERMUTATIONS), float(effect), scores[len(old) :]
