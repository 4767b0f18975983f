"""oarlock recipe."""

import json

import click

from ..core.console import printable
from ..core.errors import UserError
from ..core.places import find_project
from ..project.recipes import switch_recipe


@click.command()
@click.argument("name")
def recipe(name: str) -> None:
    """Switch `model` and `train` in params.yaml to a recipe. All else stays, with the comments.

    NAME is probe, probe_base, finetune, distill, convnet, or another file in recipes/. distill
    makes the current release the teacher.
    """
    project = find_project()
    if project is None:
        raise UserError("There is no dvc.yaml here or above. Run this in a project.")
    switch = switch_recipe(project, name)
    for key, before, after in switch.changes:
        print(printable(f"  {key}: {json.dumps(before)} -> {json.dumps(after)}"))
    for note in switch.notes:
        print(printable(note))
    if switch.changes:
        print("Changed params.yaml. Run `dvc repro`, or `dvc exp run` to try it as an experiment.")
    else:
        print("params.yaml has that recipe already.")
