"""The C interface of the oneDNN library that Paddle bundles, on the memory of Paddle's tensors.

Eager Paddle has no bfloat16 product on a CPU, no quick depthwise convolution, and no fused
operators. oneDNN has all three. The numbers here are those of its dnnl_types.h, version 3.
"""

import ctypes
import threading
import weakref
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate
from operator import mul
from pathlib import Path
from typing import Any, NamedTuple

import paddle
from paddle import Tensor, float32

SRC, SRC_1, DST, WEIGHTS, BIAS, MEAN, VARIANCE, SCALE, SHIFT = 1, 2, 17, 33, 41, 49, 50, 51, 52
WORKSPACE, _SCRATCHPAD, DIFF_SRC, DIFF_DST = 64, 80, 129, 145
DIFF_WEIGHTS, DIFF_BIAS, DIFF_SCALE, DIFF_SHIFT = 161, 169, 255, 256
TRAINING, INFERENCE, BACKWARD = 64, 96, 128
DIRECT, LINEAR, MAX, MULTIPLY, SOFTMAX, SCALE_AND_SHIFT = 1, 0x26, 0x1FF, 0x1FFF1, 0x30000, 6

Dims = tuple[int, ...]
Step = tuple[int, float, float]  # an elementwise function, with its alpha and beta
Steps = tuple[Step, ...]
RELU, RELU6, SILU, GELU = (0x20, 0.0, 0.0), (0x2F, 0.0, 6.0), (0x2C, 1.0, 0.0), (0x31, 0.0, 0.0)
HARDSWISH, HARDSIGMOID, SIGMOID = (0x34, 1 / 6, 0.5), (0x28, 1 / 6, 0.5), (0x29, 0.0, 0.0)
SUM = (0, 1.0, 0.0)  # as a fused step: adds what the output held before

_DTYPES = {paddle.bfloat16: 2, float32: 3}
_AVX512_BF16 = 0xE7
_CPU = paddle.CPUPlace()
_LIBS = Path(paddle.__file__).with_name("libs")
_FILES = [*_LIBS.glob("libdnnl.so.3"), *_LIBS.glob("mkldnn.dll")]
_lock = threading.RLock()  # the stream, and the list of chosen layouts, are shared


class Layout(NamedTuple):
    """Where a tensor's numbers lie. Without `strides`, the primitive chooses."""

    dims: Dims
    dtype: Any
    strides: Dims = ()

    def permuted(self, order: Sequence[int]) -> "Layout":
        dims, strides = (tuple(one[axis] for axis in order) for one in (self.dims, self.strides))
        return Layout(dims, self.dtype, strides)

    def empty(self) -> Tensor:
        return empty(self.dims, self.dtype)


@dataclass(eq=False)
class Chosen:
    """A layout that a primitive chose. Equal ones are one object."""

    handle: c_void_p
    size: int

    def empty(self) -> Tensor:
        return empty([max(self.size, 1)], paddle.uint8)


def empty(shape: Sequence[int], dtype: Any = float32) -> Tensor:
    """`paddle.empty` takes longer to check its arguments than a small layer takes to run."""
    return paddle._C_ops.empty(list(shape), dtype, _CPU)


def dense(dims: Sequence[int], dtype: Any = float32) -> Layout:
    return Layout(tuple(dims), dtype, tuple(accumulate(dims[:0:-1], mul, initial=1))[::-1])


def channels_last(shape: Sequence[int], dtype: Any = float32) -> Layout:
    """Of an NHWC tensor. oneDNN always names the axes in the order NCHW."""
    return dense(shape, dtype).permuted((0, 3, 1, 2))


class _Library:
    def __init__(self) -> None:
        self.c = ctypes.CDLL(str(*_FILES))
        self.c.dnnl_version.restype = ctypes.POINTER(c_int)
        self.c.dnnl_memory_desc_get_size.restype = c_size_t
        self.c.dnnl_primitive_desc_query_md.restype = c_void_p
        self.chosen: dict[int, list[Chosen]] = {}  # by size
        self.engine = self.make("engine_create", 1, c_size_t(0))
        self.stream = self.make("stream_create", self.engine, 1)

    def call(self, name: str, *args: Any) -> None:
        if status := getattr(self.c, f"dnnl_{name}")(*args):
            raise MemoryError if status == 1 else RuntimeError(f"oneDNN's {name} gave {status}")

    def make(self, name: str, *args: Any) -> c_void_p:
        self.call(name, byref(made := c_void_p()), *args)
        return made

    def destroy(self, description: c_void_p, code: c_void_p, memories: dict[int, c_void_p]) -> None:
        for memory in memories.values():
            self.call("memory_destroy", memory)
        self.call("primitive_destroy", code)
        self.call("primitive_desc_destroy", description)


_library = cache(_Library)


def is_available() -> bool:
    return len(_FILES) == 1 and _library().c.dnnl_version()[0] == 3


def has_bfloat16() -> bool:
    """Whether the processor has instructions for it. oneDNN's emulation would gain nothing."""
    isa = _library().c.dnnl_get_effective_cpu_isa() if is_available() else 0
    return isa & _AVX512_BF16 == _AVX512_BF16


class Primitive:
    """One operation, compiled for its shapes."""

    def __init__(self, kind: str, args: tuple[Any, ...], steps: Steps) -> None:
        library = self._library = _library()
        engine, given = library.engine, [_marshalled(arg) for arg in args]
        given = [given[0], engine, given[1], engine] if kind == "reorder" else [engine, *given]
        self.handle = library.make(f"{kind}_primitive_desc_create", *given, _attributes(steps))
        self._code = library.make("primitive_create", self.handle)
        self._memories: dict[int, c_void_p] = {}
        self._addresses: dict[int, int] = {}
        self._layouts: dict[int, Chosen] = {}
        owned = self.handle, self._code, self._memories
        weakref.finalize(self, library.destroy, *owned).atexit = False

    def layout(self, arg: int) -> Chosen:
        if arg not in self._layouts:
            c = self._library.c
            own = c_void_p(c.dnnl_primitive_desc_query_md(self.handle, 255, arg))
            known = self._library.chosen.setdefault(size := c.dnnl_memory_desc_get_size(own), [])
            same = [one for one in known if c.dnnl_memory_desc_equal(one.handle, own)]
            if not same:
                known.append(Chosen(self._library.make("memory_desc_clone", own), size))
            self._layouts[arg] = (same or known)[-1]
        return self._layouts[arg]

    def __call__(self, tensors: dict[int, Tensor]) -> Tensor:
        """Fills the outputs, and gives the last. Tensors are contiguous, and lie as was said."""
        library = self._library
        with _lock:
            if (scratchpad := self.layout(_SCRATCHPAD)).size:
                tensors = {_SCRATCHPAD: scratchpad.empty(), **tensors}
            if not self._memories:
                for arg in tensors:
                    place = self.layout(arg).handle, library.engine, None
                    self._memories[arg] = library.make("memory_create", *place)
                pairs = [one or 0 for arg in tensors for one in (arg, self._memories[arg].value)]
                self._args = (c_int64 * len(pairs))(*pairs)
            for arg, tensor in tensors.items():
                if self._addresses.get(arg) != (address := tensor.data_ptr()):
                    library.c.dnnl_memory_set_data_handle(self._memories[arg], c_void_p(address))
                    self._addresses[arg] = address
            library.call("primitive_execute", self._code, library.stream, len(tensors), self._args)
        return tensor


def primitive(kind: str, *args: Any, steps: Steps = ()) -> Primitive:
    """`args` are those of dnnl_KIND_primitive_desc_create. `steps` are fused onto the output."""
    # A primitive counts on the threads of the Python thread that made it, so each has its own.
    return _compiled(kind, args, steps, threading.get_ident())


@lru_cache(maxsize=1024)
def _compiled(kind: str, args: tuple[Any, ...], steps: Steps, thread: int) -> Primitive:
    with _lock:
        return Primitive(kind, args, steps)


def reordered(tensor: Tensor, layout: Layout | Chosen, wanted: Layout | Chosen) -> Tensor:
    run = primitive("reorder", layout, wanted)
    return run({SRC: cast(tensor, tensor.dtype), DST: wanted.empty()})


def copied(tensor: Tensor, dtype: Any) -> Tensor:
    """Paddle's own cast to bfloat16 takes longer than the product that it is for."""
    return reordered(tensor, dense(tensor.shape, tensor.dtype), dense(tensor.shape, dtype))


def cast(tensor: Tensor, dtype: Any = float32) -> Tensor:
    """Contiguous, and in `dtype`."""
    tensor = tensor if tensor.is_contiguous() else tensor.contiguous()
    return tensor if tensor.dtype == dtype else copied(tensor, dtype)


def permuted(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """Paddle's own transpose moves one number at a time."""
    source = dense(tensor.shape, tensor.dtype).permuted(order)
    return reordered(tensor, source, dense(source.dims, source.dtype))


def matmul(
    left: Tensor, right: Tensor, dtype: Any = float32, transposed: int = -1, steps: Steps = ()
) -> Tensor:
    """Over the last two axes, for each of `right`'s matrices. `transposed` may name a factor."""
    layouts = [dense(one.shape, one.dtype) for one in (left, right)]
    if transposed >= 0:
        layouts[transposed] = layouts[transposed].permuted((*range(left.ndim - 2), -1, -2))
    result = dense((*right.shape[:-2], layouts[0].dims[-2], layouts[1].dims[-1]), dtype)
    run = primitive("matmul", *layouts, None, result, steps=steps)
    return run({SRC: left, WEIGHTS: right, DST: result.empty()})


def _marshalled(arg: Any) -> Any:
    if isinstance(arg, Layout):
        return _descriptor(arg)
    if isinstance(arg, Chosen | Primitive):
        return arg.handle
    if isinstance(arg, tuple):
        return (c_int64 * 12)(*arg)
    return c_float(arg) if isinstance(arg, float) else arg


@cache
def _descriptor(layout: Layout) -> c_void_p:
    shape = len(layout.dims), _marshalled(layout.dims), _DTYPES[layout.dtype]
    if not layout.strides:
        return _library().make("memory_desc_create_with_tag", *shape, 1)
    return _library().make("memory_desc_create_with_strides", *shape, _marshalled(layout.strides))


@cache
def _attributes(steps: Steps) -> c_void_p:
    library = _library()
    attributes, fused = library.make("primitive_attr_create"), library.make("post_ops_create")
    for step in steps:
        if step == SUM:
            library.call("post_ops_append_sum", fused, c_float(1), 0, 0)
        else:
            library.call("post_ops_append_eltwise", fused, *map(_marshalled, step))
    library.call("primitive_attr_set_post_ops", attributes, fused)
    library.call("primitive_attr_set_scratchpad_mode", attributes, 1)
    return attributes
