"""`oarlock review`: finding the labels that are most likely wrong."""

import os
from pathlib import Path

import click

from ...core import paths
from ...core.console import printable
from ...core.errors import UserError, listed
from ...core.paths import find_project

_PATH = click.Path(path_type=Path, resolve_path=True)


@click.command()
@click.option("--out", metavar="DIR", type=_PATH, help="In place of the project's review/.")
@click.option("--apply", "saved", metavar="FILE", type=_PATH, help="Merge the page's decisions.")
@click.option("--pretrained", metavar="NAME", help="A Hugging Face id, or a path in data/weights.")
@click.option("--size", type=click.IntRange(14, 1024), help="The backbone's input side, in pixels.")
@click.option("--top", type=click.IntRange(1, 10_000), help="How many suspects the page shows.")
def review(
    out: Path | None, saved: Path | None, pretrained: str | None, size: int | None, top: int | None
) -> None:
    """Find the labels that are likely wrong, and write a page to keep, change or drop each.

    The page saves a file; --apply merges that into curation/corrections.csv.
    """
    if (project := find_project()) is None:
        raise UserError("There is no dvc.yaml here or above. Run this in a project.")
    if saved and (out or pretrained or size or top):
        raise click.UsageError("--apply takes no other option.")
    os.chdir(project)
    if saved:
        _apply(saved)
    else:
        _review(out or project / "review", pretrained, size, top)


def _review(out: Path, pretrained: str | None, size: int | None, top: int | None) -> None:
    from ...data.pack.reader import Pack
    from ..pipeline.check import checked_params
    from .job import choose_backbone, own_side, pack_features, write_review

    params = checked_params()
    if not (paths.DATA / "pack.json").is_file():
        raise UserError("There is no prepared data yet. Run `dvc repro prepare`.")
    pack = Pack(paths.DATA)
    model = choose_backbone(params.model, pack, pretrained, size)
    out.mkdir(parents=True, exist_ok=True)  # a wrong --out should not wait for the features
    backbone = "{} at {} x {}".format(printable(str(model.pretrained)), *model.image_size)
    source = "" if model.local_weights else " It is downloaded unless this machine has it."
    print(f"Judging labels by frozen features of {backbone}.{source}", flush=True)
    own = params.model
    if own.freeze is True and model.pretrained == own.pretrained and model != own:
        print(f"--size {own_side(own)} would reuse train's features, and miss more.", flush=True)
    features = pack_features(model, pack, params.evaluate.device, params.runtime)
    print("\n".join(write_review(pack, features, backbone, out, top)))


def _apply(saved: Path) -> None:
    from ...ingest.curation.sheet import CORRECTIONS, FOLDER, PINS, next_step
    from .apply import apply_decisions

    counts = apply_decisions(saved, FOLDER / CORRECTIONS)
    done = listed(f"{count:,} {what}" for what, count in counts.items())
    print(f"{FOLDER / CORRECTIONS}: {done or 'the file holds no decision'}.")
    if not (FOLDER / PINS).is_file():
        print("A new label can move images between made splits. `oarlock pin` first prevents that.")
    print(next_step(Path()))
