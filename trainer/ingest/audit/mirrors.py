"""Labels that a horizontal flip would turn into each other."""

import re

from ...core.labels import LabelSpace

_OPPOSITES = (
    ("left|lefthand|leftward|左", "right|righthand|rightward|右"),
    ("west", "east"),
    ("clockwise|cw", "counterclockwise|anticlockwise|ccw"),
)


def mirror_pair(space: LabelSpace) -> tuple[str, str] | None:
    """Two labels such as `turn_left` and `TurnRight`, which differ only by a side."""
    for one, other in _OPPOSITES:
        sides: dict[tuple[str, ...], dict[bool, str]] = {}
        for name in (*space.classes, *space.attribute_names):
            words = [w.casefold() for w in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+|[^\W_]", name)]
            for place, word in enumerate(words):
                if re.fullmatch(f"{one}|{other}", word):
                    pair = sides.setdefault((*words[:place], "", *words[place + 1 :]), {})
                    pair[bool(re.fullmatch(one, word))] = name
                    if len(pair) == 2:
                        return pair[True], pair[False]
    return None
