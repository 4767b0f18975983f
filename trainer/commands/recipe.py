"""`oarlock recipe`."""

import filecmp
import itertools
import math
import shutil
from pathlib import Path

import click

from ..core import paths
from ..core.console import printable
from ..core.errors import UserError
from ..core.files import atomic_folder, write_text
from ..core.params import flatten, read_params
from ..models.config import WEIGHTS_FOLDER
from ..models.model_folder import MODEL_FILE
from .project.params_text import changed_values, overlay, rewritten
from .project.recipes import SIDE_STEPS, find_recipe, pin_revision, recipe_values, shaped
from .project.repository import require_project, track_with_dvc


@click.command()
@click.argument("name")
def recipe(name: str) -> None:
    """Switch `model` and `train` in params.yaml to a recipe. Your comments stay.

    NAME is probe, probe_base, finetune, distill, convnet, or another file in recipes/. distill
    makes the current release the teacher.
    """
    project = require_project()
    source, file = find_recipe(name, project), project / "params.yaml"
    name, before = source.stem, read_params(file)
    values, old = recipe_values(source), flatten(before)
    model, train = values["model"], values["train"]
    for key in ("device", "processes", "threads"):  # these suit the machine, whatever the recipe
        del train[key]
    match old.get("model.image_size"):
        # The recipe's area, in the shape of the present input: that follows the photos.
        case [int(height), int(width)] if name in SIDE_STEPS and 0 < height != width > 0:
            side = math.sqrt(math.prod(model["image_size"]))
            model["image_size"] = shaped(height / width, side, SIDE_STEPS[name])
    packed, needed = old.get("data.pack.size"), min(model["image_size"])
    if isinstance(packed, int) and packed < needed:  # or photos would be shrunk, then enlarged
        values["data"] = {"pack": {"size": needed}}
    if name == "distill":
        train["distill"]["teacher"] = _release_as_teacher(project)
    notes = pin_revision(model)
    after = overlay(before, values)
    write_text(file, rewritten(file, after))
    if changes := changed_values(before, after):
        print("\n".join(map(printable, changes + notes)))
        print("Changed params.yaml. Run `dvc repro`, or `dvc exp run` to try it as an experiment.")
    else:
        print("params.yaml has that recipe already.")


def _release_as_teacher(project: Path) -> str:
    """Copy the release to where DVC keeps it. An earlier teacher stays, for its experiments."""
    release = project / paths.RELEASE
    if not (release / MODEL_FILE).is_file():
        raise UserError(
            f"The teacher is {paths.RELEASE}, and there is none yet. Run `dvc repro` (or "
            "`dvc pull`) with the model that is to teach, then this again."
        )
    names = [file.name for file in release.iterdir()]
    for number in itertools.count(1):
        name = f"{WEIGHTS_FOLDER}/teacher{'' if number == 1 else number}"
        if filecmp.cmpfiles(release, project / name, names, shallow=False)[0] == names:
            break
        if not (project / name).exists() and not (project / f"{name}.dvc").exists():
            with atomic_folder(project / name) as draft:
                shutil.copytree(release, draft, copy_function=shutil.copyfile, dirs_exist_ok=True)
            break
    track_with_dvc(project, Path(name))
    print(f"The teacher is the release. DVC tracks its copy in {name}.")
    return name
