"""The size and speed of each backbone in docs/models.md.

Speed is CPU time on one thread, for batches of random pixels, the least of three rounds. It leaves
out reading and resizing the photos. The weights are random: they do not change the cost.
"""

import io
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import click
import numpy as np

from trainer.cli.export import export
from trainer.core.labels import LabelSpace
from trainer.inference.load import load_model
from trainer.models.card import WEIGHTS_FILE, Card
from trainer.models.config import ModelParams
from trainer.models.preprocessing import Preprocessing
from trainer.models.pretrained.find import find_pretrained
from trainer.runtime.startup import load_paddle

BATCH = 8
TYPES = (
    "lcnet_100 mobilenetv3_small_100 mobilenetv3_large_100 efficientnet_b0 resnet18 resnet50 "
    "convnext_tiny swin_tiny dinov2_small dinov2_registers_small vit_base dinov2_base"
)


def milliseconds(run: Callable[[], object]) -> float:
    rounds = []
    for _ in range(3):
        start = time.process_time()
        run()
        rounds.append(time.process_time() - start)
    return 1000 * min(rounds) / BATCH


def measure(kind: str, side: int, folder: Path) -> tuple[float, float, float]:
    """Megabytes, then milliseconds a photo in Paddle and in ONNX Runtime."""
    import onnxruntime

    from trainer.models.store import save_model, start_network, weights_of

    start = find_pretrained(ModelParams(type=kind, image_size=[side, side]))
    pack = {"size": side, "format": "raw", "quality": 90}
    card = Card(start.architecture, LabelSpace(("a", "b")), Preprocessing(side, side), pack)
    network, model, out = start_network(card, start, 0), folder / "model", folder / "onnx"
    save_model(model, card, weights_of(network), {})
    with redirect_stdout(io.StringIO()):
        export.main([str(model), "--format", "onnx", "--out", str(out)], standalone_mode=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(out / "model.onnx", options)
    images = np.random.default_rng(0).integers(256, size=(BATCH, side, side, 3), dtype=np.uint8)
    loaded = load_model(model, "cpu", exports=False)
    return (
        (model / WEIGHTS_FILE).stat().st_size / 1e6,
        milliseconds(lambda: loaded.logits(images)),
        milliseconds(lambda: session.run(None, {"images": images})),
    )


@click.command(help=__doc__)
@click.argument("types", nargs=-1)
@click.option("--side", default=224, show_default=True, help="Of the input, in pixels.")
def main(types: tuple[str, ...], side: int) -> None:
    load_paddle(threads=1)
    print("| Type | MB | ms in Paddle | ms in ONNX Runtime |\n|---|---|---|---|")
    for kind in types or TYPES.split():
        with tempfile.TemporaryDirectory() as folder:
            size, eager, exported = measure(kind, side, Path(folder))
        print(f"| {kind} | {size:.0f} | {eager:.1f} | {exported:.1f} |", flush=True)


if __name__ == "__main__":
    main()
