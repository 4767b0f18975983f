"""One model's outputs, set against the labels of a run that has other classes or values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.errors import listed
from ..core.labels import UNKNOWN, Attribute, LabelSpace
from ..scoring.brief import Brief
from ..scoring.predictions import Predictions


def on_labels_of(target: Predictions, model: Predictions, brief: Brief) -> Predictions:
    """The outputs of `model` on the target's images, with the target's labels.

    A class or value that the model lacks is added after its own, with probability 0, and so is
    a mistake wherever it is true. An attribute that the target lacks is unknown.
    """
    own, theirs = model.space, target.space
    labels = np.full((len(target.names), 1 + len(own.attributes)), UNKNOWN, np.int32)
    classes, attributes = own.classes, list(own.attributes)
    if own.classes:
        classes, labels[:, 0] = _joined(own.classes, theirs.classes, target.labels[:, 0])
    columns = {attribute.name: i for i, attribute in enumerate(theirs.attributes)}
    for i, attribute in enumerate(own.attributes):
        at = columns.get(attribute.name)
        if at is None or bool(attribute.values) != bool(theirs.attributes[at].values):
            continue
        labels[:, 1 + i] = target.labels[:, 1 + at]
        if attribute.values:
            given = theirs.attributes[at].values
            values, labels[:, 1 + i] = _joined(attribute.values, given, labels[:, 1 + i])
            attributes[i] = Attribute(attribute.name, values)
    space = LabelSpace(classes, tuple(attributes))
    spans = zip(own.spans, space.spans, strict=True)
    kept = [new.start - len(classes) + i for old, new in spans for i in range(old.stop - old.start)]
    width = len(space.attribute_names)
    probabilities, thresholds = np.zeros((len(labels), width)), np.ones(width)
    probabilities[:, kept], thresholds[kept] = brief.attributes, model.thresholds
    return replace(
        target,
        space=space,
        labels=labels,
        brief=replace(brief, attributes=probabilities),
        thresholds=thresholds,
        scored=model.scored,
    )


def lacking(own: LabelSpace, rescored: Predictions) -> list[str]:
    """A note on each kind of label that `on_labels_of` added to the space `own`."""
    space, notes = rescored.space, []
    if classes := space.classes[len(own.classes) :]:
        images = int((rescored.labels[:, 0] >= len(own.classes)).sum())
        notes.append(
            f"A lacks these classes, and is wrong on their {images:,} images: {listed(classes)}."
        )
    had = set(own.attribute_names)
    if values := [name for name in space.attribute_names if name not in had]:
        notes.append(f"A lacks these values, so it never finds them: {listed(values)}.")
    return notes


def _joined(
    own: Sequence[str], theirs: Sequence[str], labels: np.ndarray
) -> tuple[tuple[str, ...], np.ndarray]:
    """Both sets of names, and `labels` numbered by them."""
    names = {name: i for i, name in enumerate(dict.fromkeys([*own, *theirs]))}
    # UNKNOWN is -1, so it picks itself at the end.
    return tuple(names), np.array([*(names[name] for name in theirs), UNKNOWN])[labels]
