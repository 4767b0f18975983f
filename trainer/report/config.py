"""The schema of the `report` section."""

from typing import Annotated, Literal

from pydantic import Field

from ..core.params import Section


class ReportParams(Section):
    title: Annotated[str, Field(min_length=1)] = "Oarlock report"
    split: Literal["test", "val"] = "test"
    mistakes: Annotated[int, Field(ge=0, le=200)] = 24
