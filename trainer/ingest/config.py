"""The schema of the `data` section. docs/data.md explains each key."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from ..core.params import ComponentConfig, Count, FractionBelowOne, Section, Seed, refuse
from .tables import cells
from .tables.pattern import Pattern
from .tables.table import is_encoding

Name = Annotated[str, Field(min_length=1)]
Values = Annotated[list[Name | int], Field(min_length=2)]
Range = Annotated[list[float], Field(min_length=2, max_length=2)]
_Table = Literal["csv", "xlsx", "json", "jsonl", "parquet", "cvat", "labelme", "fiftyone"]
_List = Literal["paddleclas", "paths", "pa100k", "celeba", "cub", "market1501"]
Format = Literal["auto", _Table, _List, "coco", "voc", "yolo", "mot"]
BoxFormat = Literal[
    "auto", "xyxy", "xywh", "cxcywh", "xyxy_relative", "xywh_relative", "cxcywh_relative"
]
Kind = Literal["binary", "yes_is_1", "yes_is_2", "ticks", "values", "tags", "vector", "pooled"]

_MARKET_PATTERN = "bounding_box_{split}/{person}_c{camera}s{}"


class SplitLists(Section):
    train: Name | None = None
    val: Name | None = None
    test: Name | None = None


class SplitFiles(SplitLists):
    train: Name


class SplitParams(Section):
    column: Name | None = "split"
    lists: SplitLists | None = None
    val: FractionBelowOne = 0.1
    test: FractionBelowOne = 0.2
    group: Name | None = None
    leaks: Literal["drop", "keep"] = "drop"
    seed: Seed = 0

    @property
    def group_pattern(self) -> re.Pattern[str] | None:
        """Where `group` is /a pattern/ for the images' paths, and not a column."""
        written = re.fullmatch("/(.+)/", self.group or "")
        return re.compile(written[1], re.IGNORECASE) if written else None

    @model_validator(mode="after")
    def _consistent(self) -> "SplitParams":
        try:
            _ = self.group_pattern
        except re.error as error:
            raise refuse("group", f"{self.group} is no regular expression: {error}.") from None
        if self.val + self.test >= 1:
            raise refuse("val", f"val {self.val} and test {self.test} leave nothing for train.")
        return self


class BoxParams(Section):
    columns: list[Name] | None = None
    format: BoxFormat = "auto"
    margin: Annotated[float, Field(ge=0, le=10)] = 0.0

    @field_validator("columns")
    @classmethod
    def _one_or_four(cls, columns: list[str] | None) -> list[str] | None:
        if columns is not None and len(columns) not in (1, 4):
            raise refuse("", "name four columns, or the one whose cells hold the boxes.")
        return columns


class PackParams(Section):
    size: Count = 256
    format: Literal["raw", "jpeg"] = "raw"
    quality: Annotated[int, Field(ge=1, le=100)] = 90


class RareClasses(Section):
    below: Count = 5
    action: Literal["keep", "drop"] = "keep"


class DataParams(Section):
    path: Name = "data/sample"
    pattern: Name | None = None
    exclude: list[Name] = []
    labels: Name | Annotated[list[Name], Field(min_length=1)] | SplitFiles | None = None
    format: Format = "auto"
    encoding: Name = "utf-8"
    names: Name | None = None
    reader: ComponentConfig | None = None
    image: Name = "image"
    key: Name | None = None
    box: BoxParams = Field(default_factory=BoxParams)
    image_folder: Name | None = None
    follow_links: bool = False
    label: Name | Annotated[list[Name], Field(min_length=2)] | None = "label"
    attributes: list[Name] | Literal["all"] = []
    classes: Values | None = None
    values: dict[str, list[Name | int]] = {}
    one_of: dict[str, Annotated[list[Name], Field(min_length=2)]] = {}
    kinds: dict[str, Kind] = {}
    match_case: bool = False
    minus_one: Literal["auto", "unknown", "absent"] = "auto"
    unknown: list[str | int] = list(cells.UNKNOWN_WORDS)
    slices: list[Name] = []
    unlabelled: Name | None = None
    pixel_range: Range | Literal["auto", "image"] = "auto"
    bands: list[Count] | None = None
    split: SplitParams = Field(default_factory=SplitParams)
    bad_rows: Literal["stop", "skip"] = "stop"
    duplicates: Literal["keep", "drop"] = "keep"
    rare_classes: RareClasses = Field(default_factory=RareClasses)
    pack: PackParams = Field(default_factory=PackParams)

    @property
    def unknown_keys(self) -> frozenset[str]:
        """For `cells.is_unknown`."""
        return frozenset(map(cells.key, self.unknown))

    @property
    def label_columns(self) -> list[str]:
        """None, the class column, or one-hot columns."""
        return [self.label] if isinstance(self.label, str) else self.label or []

    @property
    def named_columns(self) -> list[str]:
        return self.label_columns + ([] if self.attributes == "all" else self.attributes)

    @property
    def class_name(self) -> str:
        """What corrections and data.kinds call the class."""
        return self.label if isinstance(self.label, str) else "label"

    def pack_settings(self) -> dict[str, Any]:
        """What decides the packed pixels, for predict to repeat. Packing fits an `auto` range."""
        deep = {} if self.pixel_range == "auto" else {"pixel_range": self.pixel_range}
        chosen = {"bands": self.bands, "margin": self.box.margin}
        return self.pack.model_dump() | deep | {key: one for key, one in chosen.items() if one}

    @model_validator(mode="before")
    @classmethod
    def _market1501(cls, raw: Any) -> Any:
        """The format implies how its photos are named, until the user sets a key of their own."""
        if not isinstance(raw, dict) or raw.get("format") != "market1501" or raw.get("key"):
            return raw
        implied = {"pattern": _MARKET_PATTERN, "attributes": "all", "slices": ["camera"]}
        raw = raw | {key: raw.get(key) or value for key, value in implied.items()}
        if isinstance(split := raw.get("split", {}), dict):
            raw["split"] = split | {"group": split.get("group") or "person"}
        label = raw.get("label")
        return raw | {"key": "person", "label": None if label == "label" else label}

    @model_validator(mode="after")
    def _consistent(self) -> "DataParams":
        if self.path.startswith("~"):
            raise refuse("path", "DVC does not expand '~'. Write the path in full.")
        if not is_encoding(self.encoding):
            raise refuse("encoding", f"'{self.encoding}' is no encoding. Try utf-8, gbk or cp1252.")
        named = [] if self.attributes == "all" else self.attributes
        for name in named:
            if named.count(name) > 1:
                raise refuse("attributes", f"'{name}' is listed twice.")
            if name in self.label_columns:
                raise refuse("attributes", f"'{name}' is already the class column, data.label.")
        if isinstance(self.pixel_range, list) and self.pixel_range[0] >= self.pixel_range[1]:
            raise refuse("pixel_range", "in [low, high], low must be below high.")
        if self.bands is not None and len(self.bands) not in (1, 3):
            raise refuse("bands", "give one band for grey, or three for red, green and blue.")
        try:
            Pattern(self.pattern or "{}")
        except ValueError as error:
            raise refuse("pattern", str(error)) from None
        if self.classes and self.label is None:
            raise refuse("classes", "data.label is null, so there is no class. Set it to label.")
        if single := [name for name, values in self.values.items() if len(values) == 1]:
            raise refuse("values", f"'{single[0]}' needs two values or more, or [] for yes/no.")
        if self.key and not (self.labels or self.reader):
            raise refuse("key", "it joins a table to the images. Name that table in data.labels.")
        if self.reader and self.labels:
            raise refuse("labels", "data.reader finds the labels itself. Set labels to null.")
        return self
