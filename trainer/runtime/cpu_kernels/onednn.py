"""The C interface of the oneDNN library that Paddle bundles, on the memory of Paddle's tensors.

Eager Paddle has no bfloat16 product on a CPU, no quick depthwise convolution, and no fused
operators. oneDNN has all three. The numbers here are those of its dnnl_types.h, version 3.
"""

import ctypes
import threading
import weakref
from collections import defaultdict
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import paddle

SRC, SRC_1, DST, WEIGHTS, BIAS, MEAN, VARIANCE, SCALE, SHIFT = 1, 2, 17, 33, 41, 49, 50, 51, 52
WORKSPACE, _SCRATCHPAD, DIFF_SRC, DIFF_DST = 64, 80, 129, 145
DIFF_WEIGHTS, DIFF_BIAS, DIFF_SCALE, DIFF_SHIFT = 161, 169, 255, 256
TRAINING, INFERENCE, BACKWARD = 64, 96, 128
DIRECT, MAX, MULTIPLY, SOFTMAX, SCALE_AND_SHIFT = 1, 0x1FF, 0x1FFF1, 0x30000, 6

Step = tuple[int, float, float]  # an elementwise function, with its alpha and beta
RELU, RELU6, SILU, GELU = (0x20, 0.0, 0.0), (0x2F, 0.0, 6.0), (0x2C, 1.0, 0.0), (0x31, 0.0, 0.0)
HARDSWISH, LINEAR = (0x34, 1 / 6, 0.5), 0x26
SUM = (0, 1.0, 0.0)  # as a fused step: adds what the output held before

_DTYPES = {paddle.bfloat16: 2, paddle.float32: 3}
_AVX512_BF16 = 0xE7
_CPU = paddle.CPUPlace()
_lock = threading.RLock()  # the scratchpad, and each primitive's arguments, are shared


class Layout(NamedTuple):
    """Where a tensor's numbers lie. Without `strides`, the primitive chooses."""

    dims: tuple[int, ...]
    dtype: Any
    strides: tuple[int, ...] | None = None


class Chosen:
    """A layout that a primitive chose. Equal ones are one object."""

    def __init__(self, handle: c_void_p, size: int) -> None:
        self.handle, self.size = handle, size

    def empty(self) -> paddle.Tensor:
        return empty([max(self.size, 1)], paddle.uint8)


def empty(shape: Sequence[int], dtype: Any = paddle.float32) -> paddle.Tensor:
    """`paddle.empty` takes longer to check its arguments than a small layer takes to run."""
    return paddle._C_ops.empty(list(shape), dtype, _CPU)


def dense(dims: Any, dtype: Any = paddle.float32) -> Layout:
    strides = [1]
    for length in reversed(dims[1:]):
        strides.insert(0, strides[0] * length)
    return Layout(tuple(dims), dtype, tuple(strides))


def channels_last(shape: list[int], dtype: Any = paddle.float32) -> Layout:
    """Of an NHWC tensor. oneDNN always names the axes in the order NCHW."""
    images, height, width, channels = shape
    strides = (height * width * channels, 1, width * channels, channels)
    return Layout((images, channels, height, width), dtype, strides)


class _Library:
    def __init__(self, file: Path) -> None:
        self.c = ctypes.CDLL(str(file))
        self.c.dnnl_version.restype = ctypes.POINTER(c_int)
        self.c.dnnl_memory_desc_get_size.restype = c_size_t
        self.c.dnnl_primitive_desc_query_md.restype = c_void_p
        self.chosen: dict[int, list[Chosen]] = defaultdict(list)  # by size
        self.scratchpad = empty([1], paddle.uint8)
        self.engine = self.make("engine_create", 1, c_size_t(0))
        self.stream = self.make("stream_create", self.engine, 1)

    def call(self, name: str, *args: Any) -> None:
        if status := getattr(self.c, f"dnnl_{name}")(*args):
            raise MemoryError if status == 1 else RuntimeError(f"oneDNN's {name} gave {status}")

    def make(self, name: str, *args: Any) -> c_void_p:
        self.call(name, byref(made := c_void_p()), *args)
        return made


@cache
def _library() -> _Library:
    [file] = _files()
    return _Library(file)


def _files() -> list[Path]:
    folder = Path(paddle.__file__).with_name("libs")
    return [file for name in ("libdnnl.so.3", "mkldnn.dll") for file in folder.glob(name)]


@cache
def is_available() -> bool:
    return len(_files()) == 1 and _library().c.dnnl_version()[0] == 3


def has_bfloat16() -> bool:
    """Whether the processor has instructions for it. oneDNN's emulation would gain nothing."""
    isa = _library().c.dnnl_get_effective_cpu_isa() if is_available() else 0
    return isa & _AVX512_BF16 == _AVX512_BF16


class Primitive:
    """One operation, compiled for its shapes."""

    def __init__(self, kind: str, args: tuple[Any, ...], steps: tuple[Step, ...]) -> None:
        library = _library()
        given = [_marshalled(arg) for arg in args]
        if kind == "reorder":
            given = [given[0], library.engine, given[1], library.engine]
        else:
            given.insert(0, library.engine)
        self.handle = library.make(f"{kind}_primitive_desc_create", *given, _attributes(steps))
        self._code = library.make("primitive_create", self.handle)
        self._memories: dict[int, c_void_p] = {}
        self._layouts: dict[int, Chosen] = {}
        weakref.finalize(self, _destroy, self.handle, self._code, self._memories).atexit = False

    def layout(self, arg: int) -> Chosen:
        if arg not in self._layouts:
            library = _library()
            own = c_void_p(library.c.dnnl_primitive_desc_query_md(self.handle, 255, arg))
            known = library.chosen[size := library.c.dnnl_memory_desc_get_size(own)]
            same = [one for one in known if library.c.dnnl_memory_desc_equal(one.handle, own)]
            if not same:
                known.append(Chosen(library.make("memory_desc_clone", own), size))
            self._layouts[arg] = (same or known)[-1]
        return self._layouts[arg]

    def __call__(self, tensors: dict[int, paddle.Tensor]) -> None:
        """`tensors` are contiguous, and laid out as was said. The outputs among them are filled."""
        library = _library()
        with _lock:
            if self.layout(_SCRATCHPAD).size > library.scratchpad.shape[0]:
                library.scratchpad = self.layout(_SCRATCHPAD).empty()
            pairs: list[Any] = []
            for arg, tensor in (*tensors.items(), (_SCRATCHPAD, library.scratchpad)):
                if arg not in self._memories:
                    place = self.layout(arg).handle, library.engine, None
                    self._memories[arg] = library.make("memory_create", *place)
                memory = self._memories[arg]
                library.c.dnnl_memory_set_data_handle(memory, c_void_p(tensor.data_ptr()))
                pairs += (arg, memory.value)
            args = (c_int64 * len(pairs))(*pairs)
            library.call("primitive_execute", self._code, library.stream, len(pairs) // 2, args)


def primitive(kind: str, *args: Any, steps: tuple[Step, ...] = ()) -> Primitive:
    """`args` are those of dnnl_KIND_primitive_desc_create. `steps` are fused onto the output."""
    # A primitive counts on the threads of the Python thread that made it, so each has its own.
    return _compiled(kind, args, steps, threading.get_ident())


@lru_cache(maxsize=1024)
def _compiled(kind: str, args: tuple[Any, ...], steps: tuple[Step, ...], thread: int) -> Primitive:
    with _lock:
        return Primitive(kind, args, steps)


def reordered(tensor: paddle.Tensor, layout: Layout, wanted: Chosen) -> paddle.Tensor:
    primitive("reorder", layout, wanted)({SRC: tensor, DST: (result := wanted.empty())})
    return result


def copied(tensor: paddle.Tensor, dtype: Any) -> paddle.Tensor:
    """Paddle's own cast to bfloat16 takes longer than the product that it is for."""
    result, dims = empty(tensor.shape, dtype), [int(tensor.size)]
    primitive("reorder", dense(dims, tensor.dtype), dense(dims, dtype))({SRC: tensor, DST: result})
    return result


def cast(tensor: paddle.Tensor, dtype: Any) -> paddle.Tensor:
    """Contiguous, and in `dtype`."""
    tensor = tensor if tensor.is_contiguous() else tensor.contiguous()
    return tensor if tensor.dtype == dtype else copied(tensor, dtype)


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
    if layout.strides is None:
        return _library().make("memory_desc_create_with_tag", *shape, 1)
    return _library().make("memory_desc_create_with_strides", *shape, _marshalled(layout.strides))


@cache
def _attributes(steps: tuple[Step, ...]) -> c_void_p:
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


def _destroy(description: c_void_p, code: c_void_p, memories: dict[int, c_void_p]) -> None:
    library = _library()
    for memory in memories.values():
        library.call("memory_destroy", memory)
    library.call("primitive_destroy", code)
    library.call("primitive_desc_destroy", description)
