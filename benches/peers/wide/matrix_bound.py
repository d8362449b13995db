"""Workloads for the matrix cores: GEMM, convolution and attention."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Case, Draw, workload


def product(
    draw: Draw, m: int, n: int, k: int, dtype: torch.dtype = torch.bfloat16
) -> list[Tensor]:
    """An input, and a weight as `nn.Linear` stores it."""
    return [draw.normal(m, k, dtype=dtype), draw.normal(n, k, terms=k, dtype=dtype)]


def large(draw: Draw) -> int:
    return draw.size(3072, 12288, multiple=256)


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return x @ weight.T


@workload("matrix", backward=True)
def gemm_large(draw: Draw) -> Case:
    return Case(linear, product(draw, large(draw), large(draw), large(draw)))


@workload("matrix")
def gemm_fp8(draw: Draw) -> Case:
    def scaled(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
        return torch._scaled_mm(a, b.T, a_scale, b_scale, out_dtype=torch.bfloat16)

    # gfx942's fp8 has no negative zero, and another bias.
    is_fnuz = (
        torch.version.hip and "gfx94" in torch.cuda.get_device_properties().gcnArchName
    )
    dtype = torch.float8_e4m3fnuz if is_fnuz else torch.float8_e4m3fn
    k = large(draw)
    operands = [draw.normal(large(draw), k, dtype=dtype) for _ in range(2)]
    scales = [torch.full((), k**-0.25, device=draw.device) for _ in range(2)]
    return Case(scaled, operands + scales)


@workload("matrix")
def gemm_f32(draw: Draw) -> Case:
    m, n, k = (draw.size(1024, 4096, multiple=64) for _ in range(3))
    return Case(linear, product(draw, m, n, k, torch.float32))


@workload("matrix")
def gemm_odd(draw: Draw) -> Case:
    m, n, k = (draw.odd(1000, 5000) for _ in range(3))
    return Case(linear, product(draw, m, n, k, torch.float16))


@workload("matrix")
def gemm_few_rows(draw: Draw) -> Case:
    return Case(linear, product(draw, draw.size(16, 64), large(draw), large(draw)))


@workload("matrix")
def gemm_long_k(draw: Draw) -> Case:
    m, n = (draw.size(128, 512, multiple=64) for _ in range(2))
    return Case(linear, product(draw, m, n, draw.size(32768, 131072, multiple=64)))


@workload("matrix")
def gemm_short_k(draw: Draw) -> Case:
    k = draw.one_of(32, 64, 128)
    return Case(linear, product(draw, large(draw), large(draw), k))


@workload("matrix")
def batched_gemm(draw: Draw) -> Case:
    batch = draw.size(16, 128)
    m, n, k = (draw.size(256, 1024, multiple=64) for _ in range(3))
    inputs = [draw.normal(batch, m, k), draw.normal(batch, k, n, terms=k)]
    return Case(lambda a, b: a @ b, inputs)


@workload("matrix")
def batched_gemm_small_odd(draw: Draw) -> Case:
    batch = draw.size(500, 4000)
    m, n, k = (draw.odd(30, 130) for _ in range(3))
    inputs = [draw.normal(batch, m, k), draw.normal(batch, k, n, terms=k)]
    return Case(lambda a, b: a @ b, inputs)


@workload("matrix")
def linear_gelu_residual(draw: Draw) -> Case:
    size = draw.size(768, 2048, multiple=256)
    x, weight = product(draw, draw.size(4000, 16000), size, size)
    return Case(
        lambda x, weight, bias: x + F.gelu(F.linear(x, weight, bias)),
        [x, weight, draw.normal(size)],
    )


@workload("matrix", backward=True)
def gated_mlp(draw: Draw) -> Case:
    def mlp(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        return (F.silu(x @ gate.T) * (x @ up.T)) @ down.T

    size = draw.size(1024, 4096, multiple=256)
    inner = size * 7 // 2
    x, gate = product(draw, draw.size(1000, 4000), inner, size)
    up = draw.normal(inner, size, terms=size)
    return Case(mlp, [x, gate, up, draw.normal(size, inner, terms=inner)])


def convolution(
    draw: Draw, window: int, layout: torch.memory_format, depthwise: bool = False
) -> Case:
    channels = draw.size(64, 512, multiple=32)
    side = draw.size(14, 64)
    groups = channels if depthwise else 1
    x = draw.normal(draw.size(16, 64), channels, side, side)
    terms = channels // groups * window**2
    weight = draw.normal(channels, channels // groups, window, window, terms=terms)
    return Case(
        lambda x, weight, bias: F.silu(
            F.conv2d(x, weight, bias, padding=window // 2, groups=groups)
        ),
        [
            *(it.contiguous(memory_format=layout) for it in (x, weight)),
            draw.normal(channels),
        ],
    )


@workload("matrix", backward=True)
def conv_3x3(draw: Draw) -> Case:
    return convolution(draw, 3, torch.channels_last)


@workload("matrix")
def conv_3x3_nchw(draw: Draw) -> Case:
    return convolution(draw, 3, torch.contiguous_format)


@workload("matrix")
def conv_1x1_nchw(draw: Draw) -> Case:
    return convolution(draw, 1, torch.contiguous_format)


@workload("memory")
def conv_depthwise(draw: Draw) -> Case:
    return convolution(draw, draw.one_of(3, 5, 7), torch.channels_last, depthwise=True)


def attention(draw: Draw, head_size: int, causal: bool, group: int = 1) -> Case:
    heads = draw.one_of(16, 24, 32)
    length = draw.size(1000, 6000)
    batch = max(12_000 // length, 1)
    query = draw.normal(batch, heads, length, head_size)
    keys = [draw.normal(batch, heads // group, length, head_size) for _ in range(2)]
    return Case(
        lambda q, k, v: F.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=group > 1
        ),
        [query, *keys],
        flops=(2 if causal else 4) * query.numel() * length,
    )


@workload("matrix", backward=True)
def attention_causal(draw: Draw) -> Case:
    return attention(draw, 128, causal=True)


@workload("matrix", backward=True)
def attention_head_64(draw: Draw) -> Case:
    return attention(draw, 64, causal=False)


@workload("matrix")
def attention_grouped(draw: Draw) -> Case:
    return attention(draw, 128, causal=True, group=4)


@workload("matrix")
def attention_biased(draw: Draw) -> Case:
    length = draw.size(256, 1024, multiple=8)
    batch = draw.size(8, 32)
    inputs = [draw.normal(batch, 12, length, 64) for _ in range(3)]
    return Case(
        lambda q, k, v, bias: F.scaled_dot_product_attention(q, k, v, bias),
        [*inputs, draw.normal(1, 12, length, length)],
    )


@workload("memory")
def attention_decoding(draw: Draw) -> Case:
    batch = draw.size(4, 32)
    length = draw.size(2000, 16000)
    cache = [draw.normal(batch, 8, length, 128) for _ in range(2)]
    query = draw.normal(batch, 32, 1, 128)
    return Case(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        [query, *cache],
        flops=4 * query.numel() * length,
    )
