"""What DLPack leaves to each library: its current stream, and its allocator.

A library is imported here only once one of its tensors has been passed, and so by then the user has imported it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

_CUDA_DEFAULT_STREAM, _ROCM_DEFAULT_STREAM = 1, 0
_DEFAULT_STREAMS = {2: _CUDA_DEFAULT_STREAM, 13: _CUDA_DEFAULT_STREAM, 10: _ROCM_DEFAULT_STREAM}  # By DLDeviceType.
_NO_ORDER = -1

_NUMPY_TYPES = {"f16": "float16", "f32": "float32", "f64": "float64", "bool": "bool", "u8": "uint8"} | {
    f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)
}
TORCH_TYPES = _NUMPY_TYPES | {
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e4m3fnuz": "float8_e4m3fnuz",
    "f8e5m2fnuz": "float8_e5m2fnuz",
    "f8e8m0": "float8_e8m0fnu",
}


class Adapter(NamedTuple):
    """The native module unpacks this in order."""

    export: Callable[[Any, bool], object]
    """A DLPack capsule, given a tensor and whether it will be written."""
    current_stream: Callable[[int], int] | None = None
    """The raw stream for a device's ordinal. Without it, `export` orders the tensor before the default stream."""
    empty: Callable[[Any, tuple[int, ...], str], object] | None = None
    """A new tensor, given one in the same memory, a shape and a type."""
    is_negated: Callable[[Any], bool] | None = None
    """Whether a tensor stands for the negative of its memory, which DLPack cannot say."""
    note_write: Callable[[Any], None] | None = None
    """Tells the library that a tensor changes."""


def adapter(tensor_type: type) -> Adapter:
    """How to deal with tensors of this type."""
    known = {"numpy": _numpy, "torch": _torch, "cupy": _cupy}
    if not hasattr(tensor_type, "__dlpack__"):
        raise TypeError(f"expected a NumPy array or another tensor with `__dlpack__`, not {tensor_type.__name__}")
    for base in tensor_type.__mro__:
        if make := known.get(base.__module__.partition(".")[0]):
            return make()
    return Adapter(lambda tensor, _: tensor.__dlpack__(stream=_DEFAULT_STREAMS.get(tensor.__dlpack_device__()[0])))


def _numpy() -> Adapter:
    import numpy

    def export(array: Any, is_written: bool) -> object:
        # DLPack has no byte order, and NumPy exports no read-only array in its unversioned form.
        if not is_written:
            array = numpy.require(array, array.dtype.newbyteorder("="), ["C", "W"])
        return array.__dlpack__()

    return Adapter(export, empty=lambda _, shape, dtype: numpy.empty(shape, _NUMPY_TYPES.get(dtype, "float32")))


def _torch() -> Adapter:
    import torch

    types = {ours: getattr(torch, theirs, None) for ours, theirs in TORCH_TYPES.items()}
    return Adapter(
        # Unlike `__dlpack__`, this takes parameters, and leaves streams alone.
        export=lambda tensor, _: torch._C._to_dlpack(tensor),
        current_stream=lambda ordinal: torch._C._cuda_getCurrentRawStream(ordinal),
        empty=lambda like, shape, dtype: like.new_empty(shape, dtype=types[dtype]),
        is_negated=torch.Tensor.is_neg,
        # A gradient that needs the old values then raises, as it does after torch's own `out=`.
        note_write=torch.autograd.graph.increment_version,
    )


def _cupy() -> Adapter:
    import cupy

    def empty(like: Any, shape: tuple[int, ...], dtype: str) -> object:
        with like.device:
            return cupy.empty(shape, _NUMPY_TYPES.get(dtype, dtype))

    return Adapter(
        export=lambda array, _: array.__dlpack__(stream=_NO_ORDER),
        current_stream=lambda ordinal: cupy.cuda.get_current_stream(ordinal).ptr,
        empty=empty,
    )
