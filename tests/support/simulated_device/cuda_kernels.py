"""Check that CUDA has each kernel that the simulated device ran, since that one takes any dtype.

    python -m tests.support.simulated_device.cuda_kernels LOG...

A log is what SIMULATED_KERNEL_LOG named. This needs paddlepaddle-gpu 2.6.2, and no GPU.
"""

import sys
from pathlib import Path

from trainer.runtime.startup import load_paddle

# Paddle 3's kernels that 2.6.2 lacks, and those that it runs in their place.
IN_PADDLE_2 = {
    "div_scale": ["scale"],  # DataParallel divides the gradients by the number of processes
    "linear_v2": ["matmul", "add"],
    "linear_v2_grad": ["matmul_grad", "add_grad"],
}


def cuda_kernels():
    """Pairs of name and dtype."""
    load_paddle(1)
    import paddle

    # Each key reads "(GPUDNN, Undefined(AnyLayout), float32)".
    table = paddle.base.core._get_registered_phi_kernels("function")
    return {
        (name, key.strip("()").split()[-1])
        for name, keys in table.items()
        for key in keys
        if key.startswith("(GPU")
    }


def main(logs):
    used = {tuple(line.split()) for log in logs for line in Path(log).read_text().splitlines()}
    known = cuda_kernels()
    missing = [
        f"{name} {dtype}"
        for name, dtype in sorted(used)
        if not all((other, dtype) in known for other in IN_PADDLE_2.get(name, [name]))
    ]
    print(f"{len(used)} kernels ran on the simulated device, and CUDA lacks {len(missing)}.")
    return "\n".join(missing) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
