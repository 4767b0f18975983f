"""The Dockerfile and the pinned requirements that serve an export."""

import sys
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ..core.files import write_text
from ..version import __version__

_MARK = "# oarlock export rewrites this file, unless you delete this line."
# All that `oarlock serve` imports. Oarlock's other requirements are for training.
_SERVING = (
    *("click", "fastapi", "filelock", "httptools", "jinja2", "loky", "numpy", "pillow", "psutil"),
    *("opencv-python-headless", "packaging", "prometheus-client", "pyarrow", "pydantic", "pyyaml"),
    *("python-multipart", "rich", "safetensors", "scipy", "tifffile", "uvicorn"),
)
_ENGINES = {"onnx": ["onnxruntime"], "paddle": ["paddlepaddle", "setuptools"]}
_LIBGOMP = (
    "RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 "
    "&& rm -rf /var/lib/apt/lists/*\n"
)
_DOCKERFILE = """\
# Put Oarlock's wheel in this folder. Then:
#   docker build -t my-model .
#   docker run -e OARLOCK_TOKEN -p 127.0.0.1:8000:8000 my-model
FROM python:{python}-slim
{system}COPY requirements.txt oarlock-{version}-*.whl /install/
RUN pip install --no-cache-dir -r /install/requirements.txt \\
 && pip install --no-cache-dir --no-deps /install/*.whl
COPY --chown=nobody {files} /model/
USER nobody
EXPOSE 8000
CMD ["oarlock", "serve", "/model", "--host", "0.0.0.0", "--port", "8000"]
"""


def write_container_files(out: Path, kind: str, files: list[str]) -> list[str]:
    """`files` are the export's own. Gives the names that were left alone, as the user's."""
    dockerfile = _DOCKERFILE.format(
        python="{}.{}".format(*sys.version_info),
        system=_LIBGOMP if kind == "paddle" else "",
        version=__version__,
        files=" ".join(files),
    )
    pins = "".join(f"{pin}\n" for pin in _pins([*_SERVING, *_ENGINES[kind]]))
    theirs = []
    for name, text in {"Dockerfile": dockerfile, "requirements.txt": pins}.items():
        if (out / name).exists() and not (out / name).read_bytes().startswith(_MARK.encode()):
            theirs.append(name)
        else:
            write_text(out / name, f"{_MARK}\n{text}")
    return theirs


def _pins(names: list[str]) -> list[str]:
    """These and all that they require, as installed. One that is not installed has no version."""
    pins: dict[str, str] = {}
    while names:
        if (name := canonicalize_name(names.pop())) in pins:
            continue
        try:
            pins[name] = f"{name}=={version(name)}"
        except PackageNotFoundError:
            pins[name] = name
            continue
        needs = map(Requirement, requires(name) or ())
        names += [one.name for one in needs if not one.marker or one.marker.evaluate({"extra": ""})]
    return sorted(pins.values())
