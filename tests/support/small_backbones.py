"""The `model` section of a tiny backbone from each family that timm or transformers define."""

_VIT = {"width": 16, "depth": 2, "heads": 2, "patch_size": 8}
# Swin's grids are 9x8, 5x4 and 3x2: padded on one side, odd when merged, and smaller than a window.
_SWIN = {"width": 8, "depths": [2, 2, 1], "heads": [1, 2, 2], "window": 4}
_ARGS = {
    "mobilenetv3_small_050": {"scale": 0.2, "drop_path": 0.2, "dropout": 0.1},
    "efficientnet_b0": {"scale": 0.1, "depth_scale": 0.4, "drop_path": 0.2},
    "lcnet_035": {"scale": 0.1, "dropout": 0.1},
    "convnext_atto": {"widths": [8, 16], "depths": [1, 2], "drop_path": 0.2},
    "swin_tiny": _SWIN | {"drop_path": 0.2},
    "dinov2_registers_small": _VIT | {"drop_path": 0.2, "patch_size": 4},
}
SMALL_BACKBONES = {
    kind: {"type": kind, "args": args, "image_size": [36, 32]} for kind, args in _ARGS.items()
}
