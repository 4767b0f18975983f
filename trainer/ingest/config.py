"""The schema of the `data` section. docs/data.md explains each key."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from ..core.params import Count, Part, Section, Seed, ShareBelowOne, refuse

Name = Annotated[str, Field(min_length=1)]
Format = Literal["auto", "csv", "xlsx", "jsonl", "parquet", "paddleclas", "pa100k", "celeba"]
Kind = Literal["binary", "values", "tags"]


class SplitFiles(Section):
    train: Name
    val: Name | None = None
    test: Name | None = None


class SplitParams(Section):
    column: Name | None = "split"
    val: ShareBelowOne = 0.1
    test: ShareBelowOne = 0.2
    group: Name | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _leaves_some_for_train(self) -> "SplitParams":
        if self.val + self.test >= 1:
            raise refuse("val", f"val {self.val} and test {self.test} leave nothing for train.")
        return self


class PackParams(Section):
    size: Count = 256
    format: Literal["raw", "jpeg"] = "raw"
    quality: Annotated[int, Field(ge=1, le=100)] = 90


class RareClasses(Section):
    below: Count = 5
    action: Literal["keep", "drop"] = "keep"


class DataParams(Section):
    path: Name = "data/sample"
    labels: Name | SplitFiles | None = None
    format: Format = "auto"
    encoding: Name = "auto"
    names: Name | None = None
    reader: Part | None = None
    image: Name = "image"
    image_folder: Name | None = None
    follow_links: bool = False
    label: Name | None = "label"
    attributes: list[Name] | Literal["all"] = []
    kinds: dict[str, Kind] = {}
    match_case: bool = False
    minus_one: Literal["auto", "unknown", "absent"] = "auto"
    unknown: list[str] = ["na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"]
    slices: list[Name] = []
    unlabelled: Name | None = None
    pixel_range: (
        Annotated[list[float], Field(min_length=2, max_length=2)] | Literal["auto", "image"]
    ) = "auto"
    split: SplitParams = Field(default_factory=SplitParams)
    bad_rows: Literal["stop", "skip"] = "stop"
    duplicates: Literal["keep", "drop"] = "keep"
    rare_classes: RareClasses = Field(default_factory=RareClasses)
    pack: PackParams = Field(default_factory=PackParams)

    def pack_settings(self) -> dict[str, Any]:
        """All that decides an image's packed pixels. A model keeps it, for predict to repeat."""
        deep = {} if self.pixel_range == "auto" else {"pixel_range": self.pixel_range}
        return self.pack.model_dump() | deep

    @model_validator(mode="after")
    def _consistent(self) -> "DataParams":
        if self.path.startswith("~"):
            raise refuse("path", "DVC does not expand '~'. Write the path in full.")
        if self.encoding != "auto":
            try:
                codecs.lookup(self.encoding)
                "".encode(self.encoding)
            except LookupError:
                raise refuse(
                    "encoding", f"'{self.encoding}' is no encoding. Try utf-8, gbk or cp1252."
                ) from None
        named = [] if self.attributes == "all" else self.attributes
        for name in named:
            if named.count(name) > 1:
                raise refuse("attributes", f"'{name}' is listed twice.")
            if name == self.label:
                raise refuse("attributes", f"'{name}' is already the class column, data.label.")
        if self.reader and self.labels:
            raise refuse("labels", "data.reader finds the labels itself. Set labels to null.")
        return self
