"""The half of benchmarks/parity.py that runs in the peers' environment. It needs no Oarlock."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from safetensors.numpy import load_file
from transformers.image_processing_base import ImageProcessingMixin

from benchmarks.parity_inputs import made_images, write_made_model

_SMALL_VIT = {
    **{"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8},
    **{"image_size": 40, "intermediate_size": 128, "mask_ratio": 0.0},
    **{"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1},
}
_SMALL: dict[str, dict[str, Any]] = {
    "resnet": {},
    "convnext": {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 2, 2, 1]},
    "swin": {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4},
}
_PIXELS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.2, 0.25]}


def make_model(recipe: str, folder: Path) -> dict[str, Any]:
    """Let a peer save a model in its own naming, then fill it with generated weights."""
    library, name, *rest = recipe.split()
    if library == "timm":
        model = timm.create_model(name, num_classes=3, **({"global_pool": rest[0]} if rest else {}))
        timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
        configs = {}
    else:
        kind = getattr(transformers, name)
        small = _SMALL.get(kind.config_class.model_type, _SMALL_VIT)
        kind(kind.config_class(**small)).save_pretrained(folder)
        configs = {"preprocessor_config.json": _PIXELS}
    configs["config.json"] = json.loads((folder / "config.json").read_text())
    shapes = {k: list(v.shape) for k, v in sorted(load_file(folder / "model.safetensors").items())}
    made: dict[str, Any] = {"configs": configs, "shapes": shapes}
    write_made_model(folder, **made)
    if "conv_stem.weight" in shapes:
        made["gains"] = steadying_gains(folder)
        write_made_model(folder, **made)
    return made


def steadying_gains(folder: Path) -> dict[str, float]:
    """Without these, a mobile network fades the image out, and a wrong one would agree too."""
    model, gains = timm.create_model(f"local-dir:{folder}", pretrained=True).eval(), {}
    names = {layer: f"{name}.weight" for name, layer in model.named_modules()}

    def steady(layer: torch.nn.Module, inputs: Any, maps: torch.Tensor) -> torch.Tensor:
        gains[names[layer]] = float(f"{1.5 / maps.std():.3g}")
        return maps * gains[names[layer]]

    for layer in names:
        if isinstance(layer, torch.nn.Conv2d) and layer.bias is None:
            layer.register_forward_hook(steady)
    image = torch.from_numpy(made_images(64, 64)).permute(0, 3, 1, 2)
    model(normalised(image, model.pretrained_cfg["mean"], model.pretrained_cfg["std"]))
    return gains


def timm_features(source: str, images: torch.Tensor) -> torch.Tensor:
    prefix = "local-dir:" if Path(source).is_dir() else "hf-hub:"
    config = json.loads(Path(source, "config.json").read_text()) if prefix == "local-dir:" else {}
    options = {}
    if "vit" in config.get("architecture", ""):
        options = {"img_size": images.shape[2:], "global_pool": config.get("global_pool", "token")}
    model = timm.create_model(prefix + source, pretrained=True, **options).eval()
    pixels = normalised(images, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    return model.forward_head(model.forward_features(pixels), pre_logits=True)


def transformers_features(source: str, images: torch.Tensor) -> torch.Tensor:
    model = transformers.AutoModel.from_pretrained(source).eval()
    about, _ = ImageProcessingMixin.get_image_processor_dict(source)
    pixels = normalised(images, about["image_mean"], about["image_std"])
    if model.config.model_type in ("resnet", "convnext", "swin"):
        return model(pixels).pooler_output.flatten(1)
    options = {} if "dinov2" in model.config.model_type else {"interpolate_pos_encoding": True}
    return model(pixels, **options).last_hidden_state[:, 0]


def normalised(images: torch.Tensor, mean: list[float], std: list[float]) -> torch.Tensor:
    return (images / 255 - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]


@torch.no_grad()
def main(work: Path) -> None:
    """Answer each case of work/cases.json, beside its images."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for number, case in enumerate(json.loads((work / "cases.json").read_text())):
        source, answer = case["model"], {}
        if " " in source:
            source = str(work / "data" / "weights" / str(number))
            answer = make_model(case["model"], Path(source))
        peer = timm if case["model"].startswith("timm") else transformers
        features = timm_features if peer is timm else transformers_features
        images = torch.from_numpy(np.load(work / f"{number}.npy")).permute(0, 3, 1, 2)
        answer["features"] = features(source, images).tolist()
        answer["peer"] = f"{peer.__name__} {peer.__version__}"
        (work / f"{number}.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
