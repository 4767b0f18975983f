"""What the page's answers do, and the split that each photo is drawn for."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from ...core.errors import UserError
from ...core.labels import SPLITS, UNKNOWN
from ...ingest.config import DataParams, SplitParams
from ...ingest.corrections import LabelColumn
from ...ingest.dataset import OPEN, TRAIN
from ...ingest.page_labels import DROP, KEEP
from ...ingest.split import make_split
from .journal import Journal
from .pool import Pool
from .questions import Questions, View


class Seen(BaseModel):
    photo: int = Field(ge=0)
    replaces: str = ""  # as the question gave it, so that an answer never overrules an unseen one


class Answer(BaseModel):
    view: View
    action: Literal["look", "label", "skip", "drop", "restore", "undo", "add", "rename"] = "look"
    photos: list[Seen] = []
    value: str = ""  # blank for unknown; for undo, the time of what to undo
    old: str = ""  # to rename


class Session:
    def __init__(self, pool: Pool, params: DataParams, labeller: str) -> None:
        self.pool, self.journal = pool, Journal(pool, params, labeller)
        self.questions = Questions(pool, params.split)
        self._given = np.array([SPLITS.index(e.split or "train") for e in pool.listing.entries])
        with self.journal.locked():
            self._drawn = self._draw(params.split)

    def respond(self, answer: Answer) -> dict[str, Any]:
        """Record the answer, and give the next question."""
        view, journal = answer.view, self.journal
        if max([view.photo or 0, *(seen.photo for seen in answer.photos)]) >= len(self._drawn):
            raise UserError("There is no such photo.")
        with journal.locked():
            if answer.action == "undo":
                undone = journal.undo(answer.value)
                if len(undone) == 1 and undone[0].cells["image"]:
                    view.photo = journal.curated.images.find(undone[0])
                    view.column = undone[0].cells["column"] or view.column
            elif answer.action in ("add", "rename"):
                journal.write([_class_line(answer, self._column(view))])
            elif answer.action != "look":
                lines = (self._line(answer, seen) for seen in answer.photos)
                journal.write([line for line in lines if line])
            splits = self._settled(self._drawn)
            question = self.questions.ask(view, self._column(view), journal.curated, splits)
            return question | {"last": journal.own[-1].cells if journal.own else None}

    def _column(self, view: View) -> LabelColumn:
        matrix = self.journal.curated.matrix
        if view.column not in ("", *matrix.names):
            raise UserError(f"There is no column '{view.column}'.")
        return matrix.find(view.column or matrix.names[0])

    def _draw(self, params: SplitParams) -> np.ndarray:
        """A split for every photo. It reads no label, so val and test are random samples."""
        settled, clusters = self._settled(self.pool.prepared), self.pool.clusters + 1
        first = np.full(clusters.max() + 1, len(SPLITS))
        np.minimum.at(first, clusters[settled != OPEN], settled[settled != OPEN])
        mates = np.where(first == len(SPLITS), OPEN, first)[clusters]
        keys = [entry.group or entry.name for entry in self.pool.listing.entries]
        fractions = (0.0, 0.0) if self._given.max() > TRAIN else (params.val, params.test)
        unknown = np.full((len(keys), 1), UNKNOWN)
        drawn = make_split(unknown, clusters, keys, fractions, params.seed, mates)
        return np.where(settled != OPEN, settled, drawn)

    def _settled(self, others: np.ndarray) -> np.ndarray:
        """The data's own val and test, else the pins, else `others`."""
        pins = self.journal.curated.pins
        return np.where(self._given > TRAIN, self._given, np.where(pins != OPEN, pins, others))

    def _line(self, answer: Answer, seen: Seen) -> dict[str, str] | None:
        """None for a request that is repeated."""
        curated, column, row = self.journal.curated, self._column(answer.view), seen.photo
        line = {"image": self.pool.listing.entries[row].name, "column": column.name}
        if answer.action == "skip":
            return line | {"skipped": "yes"}
        if answer.action != "label":
            ids = " ".join(one.id for one in curated.standing((row, "")))
            line |= {"column": "", "value": KEEP if answer.action == "restore" else DROP}
            if row in curated.corrected_out:
                raise UserError(f"{curated.corrected_out[row]} drops it. Delete that line.")
            return line | {"replaces": ids}
        if (code := column.code(answer.value)) is None:
            raise UserError(f"{column.name} has no value '{answer.value}'. Add it first.")
        said = {"value": column.text(code), "replaces": seen.replaces}
        for one in curated.standing((row, column.name)):
            if one.labeller == self.journal.labeller and said.items() <= one.cells.items():
                return None
        was = column.text(curated.given(column)[row])
        return line | said | {"split": SPLITS[self._settled(self._drawn)[row]], "was": was}


def _class_line(answer: Answer, column: LabelColumn) -> dict[str, str]:
    code, old = column.code(answer.value), answer.old if answer.action == "rename" else ""
    if not column.values or code == UNKNOWN:
        raise UserError(f"'{answer.value}' cannot be a value of {column.name}.")
    if answer.action == "add" and code is not None:
        raise UserError(f"'{answer.value}' is there already, as '{column.text(code)}'.")
    if answer.action == "rename" and column.code(old) in (None, UNKNOWN):
        raise UserError(f"{column.name} has no value '{old}'.")
    return {"column": column.name, "value": answer.value.strip(), "was": old}
