"""Hugging Face models: downloading their files, and what their configs say. No Paddle.

What is in the hub's cache costs no network.
"""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import huggingface_hub as hf  # it loads its HTTP client only once a function is asked for
from huggingface_hub import constants

from ..core.errors import UserError
from .backbones.family import Family, HubConfig
from .config import WEIGHTS_FOLDER
from .model_folder import Architecture
from .preprocessing import Interpolation

CONFIG_FILE = "config.json"
PIXELS_FILE = "preprocessor_config.json"
TENSORS_FILE = "model.safetensors"


def hub_host() -> str:
    """huggingface.co, or the mirror in HF_ENDPOINT."""
    return urlsplit(constants.ENDPOINT).hostname or constants.ENDPOINT


def hub_commit(name: str) -> str:
    """The commit of a model's main branch: the one in the cache, or else the hub's newest."""
    return _fetch_required(name, CONFIG_FILE, None).name


def is_cached(name: str, revision: str | None = None) -> bool:
    """Whether `fetch` would need no network."""
    config = hf.try_to_load_from_cache(name, CONFIG_FILE, revision=revision)
    if not isinstance(config, str):
        return False
    commit = Path(config).parent.name
    if not isinstance(hf.try_to_load_from_cache(name, TENSORS_FILE, revision=commit), str):
        return False
    # The cache also records that the hub has no such file.
    pixels_known = hf.try_to_load_from_cache(name, PIXELS_FILE, revision=commit) is not None
    return pixels_known or "model_type" not in read_config(Path(config))


def is_available(name: str) -> bool:
    """False where the hub is switched off and its cache lacks this model. It asks no host."""
    return not constants.HF_HUB_OFFLINE or is_cached(name)


def fetch(name: str, revision: str | None) -> Path:
    """The folder that holds the model's files. Its name is their commit."""
    folder = _fetch_required(name, CONFIG_FILE, revision)
    # The rest are asked for by commit, so that a branch that moves cannot mix two versions.
    if "model_type" in read_config(folder / CONFIG_FILE):
        _fetch_file(name, PIXELS_FILE, folder.name)
    return _fetch_required(name, TENSORS_FILE, folder.name)


def _fetch_required(name: str, file: str, revision: str | None) -> Path:
    if folder := _fetch_file(name, file, revision):
        return folder
    raise UserError(
        f"model.pretrained: {name} has no {file}. Choose a model that has one; PyTorch's .bin and "
        ".pth files are pickles, and are never read."
    )


def _fetch_file(name: str, file: str, revision: str | None) -> Path | None:
    """The folder in which the file now lies, or None where the hub says that there is none."""
    from huggingface_hub import errors

    # The client reads its environment variable only as it is imported, which may be long past.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    # Importing Paddle sets the root logger to INFO, where the HTTP library logs every request.
    for library in ("httpx", "httpx2"):
        logging.getLogger(library).setLevel(logging.WARNING)
    try:
        cached = hf.try_to_load_from_cache(name, file, revision=revision)
        if cached is not None:
            return Path(cached).parent if isinstance(cached, str) else None
        print(f"Downloading {file} of {name} from {hub_host()}", flush=True)
        return Path(hf.hf_hub_download(name, file, revision=revision)).parent
    except errors.RevisionNotFoundError:
        raise UserError(
            f"model.revision: {name} has no revision '{revision}'.",
            hint="After changing model.pretrained, set it to null or to a commit of that model.",
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UserError(
            f"model.pretrained: {hub_host()} has no model '{name}' that you may read. "
            "Check the name; for a private or gated one, run `hf auth login`."
        ) from None
    except Exception as error:  # the hub's client passes on whatever its HTTP library raises
        local = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not local:
            return None
        if isinstance(error, OSError) and error.filename:
            raise
        folder = f"{WEIGHTS_FOLDER}/{name.split('/')[-1]}"
        pinned = f" --revision {revision}" if revision else ""
        cause = error.__cause__ or error  # the client's own says only that the file is not cached
        reason = f"{type(cause).__name__}: {' '.join(str(cause).split())[:200]}"
        raise UserError(
            f"model.pretrained: cannot download {file} of {name} from {hub_host()} "
            f"({reason}). Check the name{', the revision' if revision else ''} and the "
            "network; HF_ENDPOINT names a mirror. To work offline, run this where there is a "
            "network:\n"
            f"  hf download {name}{pinned} --include '*.json' --include {TENSORS_FILE} "
            f"--local-dir {folder}\n"
            f"Copy that folder into the project, and set model.pretrained: {folder}"
        ) from None


def read_config(path: Path) -> HubConfig:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged: it does not hold a JSON object.") from None


def read_architecture(folder: Path, source: str, families: Sequence[Family]) -> Architecture:
    """With only what the configs state: mean and std may be empty. `source` is for messages."""
    config = read_config(folder / CONFIG_FILE)
    key = "architecture" if "architecture" in config else "model_type"
    if key == "architecture":  # timm's, which transformers may have wrapped under a type of its own
        config["model_type"] = None
    try:
        for family in families:
            if family.read_config and (found := family.read_config(config)):
                return Architecture(*found, *_statistics(config, folder))
        raise NotImplementedError(f"the {key} '{config[key]}'")
    except NotImplementedError as error:
        known = ", ".join(family.name for family in families if family.read_config)
        raise UserError(
            f"{source} has {error}, which Oarlock cannot build. It reads {known}.",
            key="model.pretrained",
            hint="docs/models.md lists their variants, and docs/extending.md shows how to add one.",
        ) from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        message = f"the config of {source} is damaged, or is neither timm's nor transformers'"
        raise UserError(f"{message} ({error!r}).", key="model.pretrained") from None


def read_interpolation(folder: Path) -> Interpolation:
    """timm names the method, and transformers gives Pillow's number for it."""
    config, file = read_config(folder / CONFIG_FILE), folder / PIXELS_FILE
    if "architecture" in config:
        stated = (config.get("pretrained_cfg") or config).get("interpolation")
    else:
        stated = read_config(file).get("resample") if file.is_file() else None
    return "bicubic" if stated in ("bicubic", 3) else "bilinear"


def _statistics(config: HubConfig, folder: Path) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if "architecture" in config:
        pixels = config.get("pretrained_cfg") or config
        return _rgb(pixels["mean"]), _rgb(pixels["std"])
    if not (folder / PIXELS_FILE).is_file():
        return (), ()
    pixels = read_config(folder / PIXELS_FILE)
    if not pixels.get("do_normalize", True):
        return _rgb(0), _rgb(1)
    return _rgb(pixels["image_mean"]), _rgb(pixels["image_std"])


def _rgb(value: Any) -> tuple[float, ...]:
    red, green, blue = value if isinstance(value, list) else [value] * 3
    return float(red), float(green), float(blue)
