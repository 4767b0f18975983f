"""Makes Paddle treat the simulated device as its CUDA build treats a GPU.

Python imports this at start-up, in each process that has this folder on its path. Paddle must be
imported by the product, which tunes it first, so the shims wait for that import.
"""

import sys
from importlib.machinery import PathFinder


def shim(paddle):
    # Paddle allows bfloat16 to a fixed list of device names.
    sys.modules["paddle.amp.auto_cast"]._is_custom_device_bfloat16_supported = lambda: True
    # Fused attention has no CPU kernel to borrow.
    sys.modules["paddle.nn.functional.sdpa"].select_sdp_for_sdpa = lambda _: "math"
    plain_linear = paddle.nn.functional.linear

    def linear(x, weight, bias=None, name=None):
        # Only the CUDA build takes linear_v2, whose result at O1 is 16-bit and not float32.
        if bias is None or paddle.get_device() == "cpu":
            return plain_linear(x, weight, bias)
        return paddle._C_ops.linear_v2(x, weight, bias, False)

    paddle.nn.functional.linear = linear


class ShimAfterImport:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name == "paddle" else None
        if spec:
            load = spec.loader.exec_module

            def load_and_shim(module):
                load(module)
                shim(module)

            spec.loader.exec_module = load_and_shim
        return spec


sys.meta_path.insert(0, ShimAfterImport)
