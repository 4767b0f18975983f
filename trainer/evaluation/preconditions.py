"""What the `evaluate` params need of the data. Light, because it is asked before training too."""

from ..core.errors import UserError, nearest
from ..pack.reader import Pack
from ..scoring.memory import ATTRIBUTE_CELL, require_memory
from .config import EvaluateParams


def check_against_data(params: EvaluateParams, pack: Pack) -> None:
    """Refuse what cannot be done. The train stage asks too, so that nobody waits for it."""
    if params.threshold == "tuned" and not len(pack.rows("val")):
        raise UserError(
            "'tuned' is fitted on val, and val is empty.",
            key="params.yaml: evaluate.threshold",
            hint="Give a number, or set data.split.val above 0.",
        )
    space = pack.space
    outputs = {attribute.name: len(attribute.outputs) for attribute in space.attributes}
    for name in params.attributes or ():
        if name not in outputs:
            hint = nearest(name, outputs) if outputs else "The data has none: write null."
            key = "params.yaml: evaluate.attributes"
            raise UserError(f"no attribute '{name}'.", key=key, hint=hint)
    # Evaluate holds one split's logits, and for users' metrics its class probabilities too.
    each = 4 * space.width + (8 * len(space.classes) if params.metrics else 0)
    each += ATTRIBUTE_CELL * sum(outputs[name] for name in set(params.attributes or outputs))
    images = max(len(pack.rows(split)) for split in ("val", "test"))
    work = f"Scoring {images:,} images on {space.width:,} outputs"
    require_memory(images * each, work, "Give val and test fewer images, or learn fewer labels.")
