#!/usr/bin/env python3
"""PyTorch and Triton as run-time peers on a GPU host. Prints one JSON line for each case.

Each argument is a case, written as for rocKE's `gpu` benchmark: `scaled_softmax:2048x50257`.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from timing import device_us
from torch import Tensor


def swiglu(x: Tensor, y: Tensor, w: Tensor) -> Tensor:
    return F.silu(x) * y


def add_rms_norm(x: Tensor, y: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    h = x + y
    return h, F.rms_norm(h, h.shape[-1:], w, 1e-6)


def scaled_softmax(x: Tensor, y: Tensor, w: Tensor) -> Tensor:
    return torch.softmax(x * 0.125, -1)


def layer_norm_gelu(x: Tensor, y: Tensor, w: Tensor) -> Tensor:
    return F.gelu(F.layer_norm(x, x.shape[-1:], w, w))


def bias_gelu(x: Tensor, y: Tensor, w: Tensor) -> Tensor:
    return F.gelu(x + w)


def row_sum(x: Tensor, y: Tensor, w: Tensor) -> Tensor:
    return x.sum(-1, keepdim=True)


# Each workload, with the number of full tensors that it must read or write.
WORKLOADS: dict[str, tuple[Callable[..., object], int]] = {
    "swiglu": (swiglu, 3),
    "add_rms_norm": (add_rms_norm, 4),
    "scaled_softmax": (scaled_softmax, 2),
    "layer_norm_gelu": (layer_norm_gelu, 2),
    "bias_gelu": (bias_gelu, 2),
    "row_sum": (row_sum, 1),
}


@triton.jit
def add_kernel(
    x_ptr: tl.tensor, out_ptr: tl.tensor, n: int, BLOCK: tl.constexpr
) -> None:
    offs = tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, tl.load(x_ptr + offs, offs < n) + 1, offs < n)


def host_us(call: Callable[[], object], calls: int = 200) -> float:
    """Mean host time to enqueue one call."""
    call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    elapsed = time.perf_counter() - start
    torch.cuda.synchronize()
    return round(elapsed / calls * 1e6, 1)


def random(*shape: int) -> Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def gemm(name: str, m: int, n: int, k: int) -> None:
    x, w = random(m, k), random(k, n) if name == "gemm_nn" else random(n, k).T
    us = device_us(partial(torch.matmul, x, w / k**0.5))
    report(
        case=name, shape=[m, n, k], eager_us=us, tflops=round(2 * m * n * k / us / 1e6)
    )


def fused(name: str, rows: int, cols: int, copy_gb_s: float) -> None:
    workload, tensors = WORKLOADS[name]
    torch.compiler.reset()
    x, y, w = random(rows, cols), random(rows, cols), random(cols)
    eager, compiled = (
        partial(workload, x, y, w),
        partial(torch.compile(workload, dynamic=False), x, y, w),
    )
    start = time.perf_counter()
    compiled()
    torch.cuda.synchronize()
    report(
        case=name,
        shape=[rows, cols],
        first_call_s=round(time.perf_counter() - start, 2),
        floor_us=round(tensors * x.nbytes / copy_gb_s / 1e3, 1),
        eager_us=device_us(eager),
        compiled_us=device_us(compiled),
        eager_host_us=host_us(eager),
        compiled_host_us=host_us(compiled),
    )


def main() -> None:
    big, small = random(1 << 29), random(1024)
    copy_gb_s = (
        2 * big.nbytes / device_us(partial(torch.empty_like(big).copy_, big)) / 1e3
    )
    report(
        device=torch.cuda.get_device_name(),
        torch=torch.__version__,
        triton=triton.__version__,
        copy_gb_s=round(copy_gb_s),
        triton_launch_us=host_us(
            lambda: add_kernel[(1,)](small, small, 1024, BLOCK=1024)
        ),
    )
    for case in sys.argv[1:]:
        name, shape = case.split(":")[:2]
        sizes = [int(size) for size in shape.split("x")]
        if name in ("gemm", "gemm_nn"):
            gemm(name, *sizes)
        else:
            fused(name, sizes[0], sizes[1], copy_gb_s)


if __name__ == "__main__":
    main()
