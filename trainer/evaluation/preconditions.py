"""What the `evaluate` params need of the data. Light, because it is asked before training too."""

from ..core.errors import UserError, nearest
from ..pack.reader import Pack
from ..scoring.memory import ATTRIBUTE_CELL, require_memory
from .config import EvaluateParams


def _require_val(params: EvaluateParams, val_images: int) -> None:
    for key in ("threshold", "temperature"):
        if getattr(params, key) == "tuned" and not val_images:
            raise UserError(
                f"params.yaml: evaluate.{key}: 'tuned' is fitted on val, and val is empty. "
                "Give a number, or set data.split.val above 0."
            )
    if params.reject is not None and not val_images:
        raise UserError(
            "params.yaml: evaluate.reject: it is a share of val, and val is empty. "
            "Write null, or set data.split.val above 0."
        )


def _require_room(params: EvaluateParams, pack: Pack) -> None:
    """Evaluate holds one split's logits, and for users' metrics its class probabilities too."""
    space, images = pack.space, max(len(pack.rows(split)) for split in ("val", "test"))
    scored = set(params.attributes or (attribute.name for attribute in space.attributes))
    cells = sum(len(one.outputs) for one in space.attributes if one.name in scored)
    each = 4 * space.width + ATTRIBUTE_CELL * cells
    if params.metrics:
        each += 8 * len(space.classes)
    work = f"Scoring {images:,} images on {space.width:,} outputs"
    require_memory(images * each, work, "Give val and test fewer images, or learn fewer labels.")


def check_against_data(params: EvaluateParams, pack: Pack) -> None:
    _require_val(params, len(pack.rows("val")))
    _require_room(params, pack)
    names = dict.fromkeys(attribute.name for attribute in pack.space.attributes)
    for name in params.attributes or ():
        if name not in names:
            hint = nearest(name, names) if names else "The data has none: write null."
            raise UserError(f"params.yaml: evaluate.attributes: no attribute '{name}'. {hint}")
