"""Other libraries' tensors, under the names and in the layouts of Oarlock's backbones."""

import re

import numpy as np

from ...core.errors import UserError
from ..tensors import Tensors

# All that may be left behind: heads, what served pretraining only, and a counter.
_DROPPED = re.compile(
    r"(fc|head|classifier|(vit\.)?pooler|decoder)\.|.*(mask_token|num_batches_tracked)$"
)
_STAGE = r"^encoder\.stages\.(\d+)\.layers\.(\d+)\."
# Applied in turn, to every name.
_RENAMES = [
    (r"^(vit|dinov2|resnet)\.", ""),
    (r"running_mean$", "_mean"),
    (r"running_var$", "_variance"),
    # transformers' ResNet
    (r"^embedder\.embedder\.convolution", "conv1"),
    (r"^embedder\.embedder\.normalization", "bn1"),
    (_STAGE, lambda m: f"layer{int(m[1]) + 1}.{m[2]}."),
    (r"\.layer\.(\d)\.convolution", lambda m: f".conv{int(m[1]) + 1}"),
    (r"\.layer\.(\d)\.normalization", lambda m: f".bn{int(m[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    # transformers' ViT and DINOv2
    (r"^embeddings\.patch_embeddings\.projection", "embed.patches"),
    (r"^embeddings\.position_embeddings", "embed.pos_embed"),
    (r"^embeddings\.", "embed."),
    (r"^encoder\.layer\.", "blocks."),
    (r"attention\.attention\.", "attn."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense", "fc1"),
    (r"output\.dense", "fc2"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    # timm's ViT and DINOv2
    (r"^(layernorm|fc_norm)\.", "norm."),
    (r"^(cls_token|pos_embed)$", r"embed.\1"),
    (r"^patch_embed\.proj", "embed.patches"),
    (r"\.mlp\.fc", ".fc"),
]


def convert_keys(tensors: Tensors, from_torch: bool) -> Tensors:
    """A name that no rule knows passes unchanged, for the strict load to report."""
    renamed: Tensors = {}
    for original, tensor in tensors.items():
        if _DROPPED.match(original):
            continue
        name = original
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
        if name in renamed:
            raise UserError(f"model.pretrained: '{original}' and another tensor both give {name}.")
        # PyTorch keeps a linear layer as [out, in], and Paddle as [in, out].
        renamed[name] = tensor.T if from_torch and tensor.ndim == 2 else tensor
    for name in [name for name in renamed if ".attn.query." in name]:
        parts = [name.replace("query", part) for part in ("query", "key", "value")]
        if all(part in renamed and renamed[part].shape == renamed[name].shape for part in parts):
            joined = np.concatenate([renamed.pop(part) for part in parts], axis=-1)
            renamed[name.replace("query", "qkv")] = joined
    return renamed
