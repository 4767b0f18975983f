"""oarlock serve: a model behind HTTP."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

import click
import numpy as np

from ..core.console import say
from ..core.errors import UserError
from ..inference.drift import FEWEST_PHOTOS, Window
from ..runtime.config import DeviceName
from ..serving.predictor import Predictor

_COUNT = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--host", default="127.0.0.1", help="Beyond loopback it needs --token or --no-token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 picks one.")
@click.option("--token", envvar="OARLOCK_TOKEN", show_envvar=True, help="What clients must send.")
@click.option("--no-token", is_flag=True, help="Answer anyone who can reach the address.")
@click.option("--name", default="oarlock", help="The model's name in the /v2 protocol.")
@click.option("--device", type=click.Choice(get_args(DeviceName)), default="auto")
@click.option("--window", type=click.IntRange(FEWEST_PHOTOS, 2000), default=500, help="For drift.")
@click.option("--batch-size", type=_COUNT, default=32)
@click.option("--max-wait-ms", type=click.FloatRange(0, 1000), default=2, help="To fill a batch.")
@click.option("--max-bytes", type=_COUNT, default=32 << 20, help="Of a request.")
@click.option("--max-pixels", type=_COUNT, default=64_000_000, help="Of a photo.")
@click.option("--max-photos", type=_COUNT, default=128, help="Photos or boxes in a request.")
@click.option("--max-queue", type=_COUNT, default=128, help="Requests in hand.")
def serve(
    model: Path,
    host: str,
    port: int,
    token: str | None,
    no_token: bool,
    name: str,
    device: DeviceName,
    window: int,
    **limits: Any,
) -> None:
    """Answer HTTP requests with MODEL: artifacts/release, or an export. Ctrl-C stops it."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart", "prometheus_client"))):
        raise UserError("The server needs the extra `serve`. Install oarlock[serve].")
    from ..serving import web
    from ..serving.server.app import PUBLIC, make_app
    from ..serving.server.batching import Limits

    if token is not None and (no_token or not (token := token.strip()) or not token.isascii()):
        raise UserError("Give either a token of ASCII characters, or --no-token.")
    if not (token or no_token or web.is_loopback(host)):
        hint = "Set OARLOCK_TOKEN or --token, or give --no-token to answer anyone."
        raise UserError(f"Other machines can reach {host}, so it needs a token.", hint=hint)
    predictor = Predictor(model, device=device)
    predictor.run(predictor.read(np.zeros((64, 64, 3), np.uint8)))  # a broken model stops here
    try:
        latest = Window(predictor.model, window)
    except UserError as error:
        latest = None
        say(f"/metrics will have no drift figures. {error}")
    app = make_app(predictor, name, Limits(**limits), latest)
    with web.listen(port, host) as listener:
        print(f"Serving model {predictor.model.digest[:12]} at {web.address(listener)}", flush=True)
        web.run(web.Guard(app, token, web.is_loopback(host), PUBLIC), listener)
