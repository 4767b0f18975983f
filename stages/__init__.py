"""One thin command for each stage of dvc.yaml."""

import sys
from importlib.util import find_spec

# dvc.yaml calls `python`, which is another one when dvc is started by its path.
if not all(find_spec(name) for name in ("oarlock", "pydantic", "safetensors")):
    sys.exit(
        f"Error: {sys.executable} lacks Oarlock's packages. Activate the environment that has "
        "them (in a clone: source .venv/bin/activate), and run dvc again."
    )
