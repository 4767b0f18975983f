"""Out-of-distribution (OOD) detection, by the Mahalanobis distance between features."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import UserError
from ..metrics.arrays import spread
from ..models.tensors import read_tensors, write_tensors

REJECT_FILE = "reject.safetensors"
TINY = 1e-12
_DIRECTIONS = 256
_RIDGE = 0.01  # of the mean variance: a feature that never varies in train must not count endlessly
_IMAGES, _IMAGES_A_CLASS = 20_000, 10
_AT_ONCE = 1024


@dataclass(frozen=True)
class MahalanobisOOD:
    """The distance of unit-length features to train's nearest class mean, under one covariance.

    That is kept as its main directions and one variance for all the others, so that it stays small
    beside the model, however wide the features are. All arrays are float32.
    """

    centre: np.ndarray  # [features]
    directions: np.ndarray  # [features, directions], orthonormal
    gains: np.ndarray  # [directions]: one over the deviation along each, less `gain`
    gain: np.ndarray  # [1]: one over the deviation in any other direction
    means: np.ndarray  # [classes, features], whitened

    def distances(self, features: np.ndarray) -> np.ndarray:
        """[images, features] to float64 [images]. An export's graph takes the same steps."""
        means, parts = self.means.astype(np.float64), []
        lengths = (means**2).sum(axis=1)
        for start in range(0, len(features), _AT_ONCE):
            points = self.whitened(unit_length(features[start : start + _AT_ONCE]))
            parts.append((points**2).sum(axis=1) + (lengths - 2 * points @ means.T).min(axis=1))
        return np.sqrt(np.concatenate(parts).clip(0))

    def whitened(self, points: np.ndarray) -> np.ndarray:
        offsets = points - self.centre
        return offsets * self.gain + (offsets @ self.directions * self.gains) @ self.directions.T

    def write(self, folder: Path) -> None:
        write_tensors(folder / REJECT_FILE, vars(self))

    @staticmethod
    def read(folder: Path, width: int) -> "MahalanobisOOD":
        """`width` is that of the model's features."""
        arrays = read_tensors(file := folder / REJECT_FILE)
        count, size = (np.size(arrays.get(name, ())) for name in ("gains", "means"))
        shapes = {"centre": (width,), "directions": (width, count), "gains": (count,), "gain": (1,)}
        shapes["means"] = max(1, size // width), width
        is_sound = all(a.dtype == np.float32 and np.isfinite(a).all() for a in arrays.values())
        if not is_sound or shapes != {name: one.shape for name, one in arrays.items()}:
            raise UserError(f"{file} is damaged, or is another model's. Copy the folder again.")
        return MahalanobisOOD(**arrays)


def unit_length(features: np.ndarray) -> np.ndarray:
    features = features.astype(np.float64)
    return features / np.sqrt((features**2).sum(axis=1, keepdims=True) + TINY)


def sample_of(classes: np.ndarray) -> np.ndarray:
    """The positions, in rising order, of enough training images: evenly spread over each class."""
    _, sizes = np.unique(classes, return_counts=True)
    fraction, chosen = min(1, _IMAGES / len(classes)), []
    for members in np.split(np.argsort(classes, kind="stable"), np.cumsum(sizes)[:-1]):
        chosen += spread(members, max(_IMAGES_A_CLASS, math.ceil(fraction * len(members))))
    return np.sort(chosen)


def fit_mahalanobis(features: np.ndarray, classes: np.ndarray) -> MahalanobisOOD:
    """`classes` gives each row's class. With no classes, give one for all."""
    points = unit_length(features)
    _, classes, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    means = np.zeros((len(sizes), points.shape[1]))
    np.add.at(means, classes, points)
    means /= sizes[:, None]
    points -= means[classes]
    freedom, width = max(1, len(points) - len(means)), points.shape[1]
    # With few images, the weakest directions in train say little of new photos.
    directions = _main_directions(points, min(_DIRECTIONS, width, max(1, freedom // 2)))
    variances = ((points @ directions) ** 2).sum(axis=0) / freedom
    total = np.einsum("ij,ij->", points, points) / freedom
    ridge = max(_RIDGE * total / width, 1e-8)
    others = width - len(variances)
    gain = ((total - variances.sum()) / others + ridge) ** -0.5 if others else 0.0
    gains = (variances + ridge) ** -0.5 - gain
    parts = [means.mean(axis=0), directions, gains, np.array([gain]), means]
    ood = MahalanobisOOD(*(np.ascontiguousarray(part, np.float32) for part in parts))
    return replace(ood, means=ood.whitened(means).astype(np.float32))


def _main_directions(points: np.ndarray, count: int) -> np.ndarray:
    """By subspace iteration, whose cost grows with the width and not with its cube."""
    basis = np.random.RandomState(0).standard_normal((points.shape[1], count))
    for _ in range(3):
        basis = np.linalg.qr(points.T @ (points @ basis))[0]
    projected = points @ basis
    directions = basis @ np.linalg.eigh(projected.T @ projected)[1]
    return directions * np.sign(directions[np.abs(directions).argmax(axis=0), range(count)])


def images_needed_to_reject(fraction: float) -> int:
    """With fewer val images, more than `fraction` of new photos lie beyond them all."""
    return math.ceil(1 / fraction) - 1


def reject_threshold(distances: np.ndarray, fraction: float) -> float:
    """The distance beyond which lies at most `fraction` of val, and of new photos like val's."""
    ranked = np.sort(distances)[::-1]
    beyond = max(0, math.floor(fraction * (len(ranked) + 1)) - 1)
    # A little clear of the nearest image, so that an export's last digits do not move it across.
    return float(ranked[beyond - 1 : beyond + 1].mean() if beyond else 1.001 * ranked[0])
