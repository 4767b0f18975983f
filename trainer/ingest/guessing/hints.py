"""What the user told init, in place of a guess."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hints:
    """None leaves a part to the guess, and an empty value says that there is none."""

    labels: tuple[str, ...] | None = None  # files; none means class folders
    image: str | None = None
    label: tuple[str, ...] | None = None  # the class column, or one-hot columns
    attributes: tuple[str, ...] | None = None  # columns, or ("all",)
    split: str | None = None
    group: str | None = None
    encoding: str = "utf-8"

    @property
    def columns(self) -> list[str]:
        named = [self.image, *(self.label or ()), *(self.attributes or ()), self.split, self.group]
        return [name for name in named if name and not name.startswith("/")]
