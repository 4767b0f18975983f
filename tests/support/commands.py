"""Running `oarlock` in this process, on folders of made-up photos."""

import subprocess
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

from trainer.commands.main import main


def run(*args, ok=True):
    result = CliRunner().invoke(main, args, catch_exceptions=False)
    assert (result.exit_code == 0) == ok, result.output
    return result.output


def git(folder, *args):
    return subprocess.check_output(["git", "-C", folder, *args], text=True)


def photos(folder, size, names):
    rng = np.random.default_rng(0)
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)).save(Path(folder, name))


CLASS_FOLDERS = [f"{kind}/{n}.png" for kind in ("cat", "dog") for n in range(6)]
