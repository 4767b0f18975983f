"""What the `evaluate` params need of the data. Light, because it is asked before training too."""

from ..core.errors import UserError, nearest
from ..pack.reader import Pack
from .config import EvaluateParams


def require_val(params: EvaluateParams, val_images: int) -> None:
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


def check_against_data(params: EvaluateParams, pack: Pack) -> None:
    require_val(params, len(pack.rows("val")))
    names = [attribute.name for attribute in pack.space.attributes]
    for name in params.attributes or ():
        if name not in names:
            hint = nearest(name, names) if names else "The data has none: write null."
            raise UserError(f"params.yaml: evaluate.attributes: no attribute '{name}'. {hint}")
