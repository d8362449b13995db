"""The Triton kernels that rocKE's are compared with, and how each is built.

Each takes its tensors in the order of the rocKE family that does the same work. `src/cases.rs` has the launches.

They have our arithmetic: the hardware's `2^x` and `1 / x` where we use those, and our formulas for activations and
variances. `SPECS` has their usual tiles, and the comparison by estimate tunes those.
"""

from dataclasses import dataclass, field
from typing import Any

import triton
import triton.language as tl
from triton.language import core

LOG2_E = tl.constexpr(1.4426950409)
# A row's sums are rescaled only once a score exceeds its reference by this much, in base 2.
HEADROOM = tl.constexpr(8.0)


def intrinsic(name: str) -> Any:
    """An LLVM intrinsic of one f32. Triton's own `exp2` and `/` add instructions for subnormals and for rounding."""

    @core.extern
    def call(x, _semantic=None):
        signatures = {(core.float32,): (name, core.float32)}
        return core.extern_elementwise("", "", [x], signatures, is_pure=True, _semantic=_semantic)

    return call


fast_exp2 = intrinsic("llvm.amdgcn.exp2.f32")
fast_recip = intrinsic("llvm.amdgcn.rcp.f32")


@triton.jit
def silu_mul(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    x = tl.load(x_ptr + offs, mask=mask).to(tl.float32)
    y = tl.load(y_ptr + offs, mask=mask).to(tl.float32)
    tl.store(out_ptr + offs, (x * fast_recip(fast_exp2(x * -LOG2_E) + 1.0) * y).to(tl.float16), mask=mask)


@triton.jit
def softmax(x_ptr, out_ptr, stride, COLS: tl.constexpr):
    offs = tl.program_id(0) * stride + tl.arange(0, COLS)
    x = tl.load(x_ptr + offs).to(tl.float32)
    e = fast_exp2((x - tl.max(x, 0)) * LOG2_E)
    tl.store(out_ptr + offs, (e * (1.0 / tl.sum(e, 0))).to(tl.float16))


@triton.jit
def rmsnorm(x_ptr, w_ptr, out_ptr, stride, eps, COLS: tl.constexpr):
    cols = tl.arange(0, COLS)
    offs = tl.program_id(0) * stride + cols
    x = tl.load(x_ptr + offs).to(tl.float32)
    w = tl.load(w_ptr + cols).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, 0) * (1.0 / COLS) + eps)
    tl.store(out_ptr + offs, (x * scale * w).to(tl.bfloat16))


@triton.jit
def layernorm(x_ptr, w_ptr, b_ptr, out_ptr, stride, eps, COLS: tl.constexpr):
    cols = tl.arange(0, COLS)
    offs = tl.program_id(0) * stride + cols
    x = tl.load(x_ptr + offs).to(tl.float32)
    w = tl.load(w_ptr + cols).to(tl.float32)
    b = tl.load(b_ptr + cols).to(tl.float32)
    # A mean that only the division's rounding tells from an f16 is that f16.
    mean = tl.sum(x, 0) * (1.0 / COLS)
    rounded = mean.to(tl.float16).to(tl.float32)
    centred = x - tl.where(tl.abs(rounded - mean) <= tl.abs(mean) * 2.0**-23, rounded, mean)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) * (1.0 / COLS) + eps)
    tl.store(out_ptr + offs, (centred * scale * w + b).to(tl.float16))


@triton.jit
def gemm(a_ptr, b_ptr, bias_ptr, c_ptr, M, N, K, lda, ldb, ldc,
         BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr, GELU: tl.constexpr):
    # C[M,N] = A[M,K] @ B[N,K]^T + bias, and perhaps its GELU. M, N % 16 == 0; K % BK == 0.
    tl.assume(lda > 0)
    tl.assume(ldb > 0)
    tl.assume(ldc > 0)
    tl.assume(K > 0)
    # Grouped tile order, for L2 reuse.
    pid = tl.program_id(0)
    per_group = GROUP * tl.cdiv(N, BN)
    first_m = pid // per_group * GROUP
    group_m = min(tl.cdiv(M, BM) - first_m, GROUP)
    pid_m = first_m + pid % per_group % group_m
    pid_n = pid % per_group // group_m
    tl.assume(pid_m >= 0)
    tl.assume(pid_n >= 0)
    rm = pid_m * BM + tl.arange(0, BM)
    rn = pid_n * BN + tl.arange(0, BN)
    rk = tl.arange(0, BK)
    # Edge tiles wrap around, so the K loop needs no masks.
    a_ptrs = a_ptr + (rm % M)[:, None] * lda + rk[None, :]
    b_ptrs = b_ptr + (rn % N)[None, :] * ldb + rk[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(K // BK):
        acc = tl.dot(tl.load(a_ptrs), tl.load(b_ptrs), acc)
        a_ptrs += BK
        b_ptrs += BK
    acc += tl.load(bias_ptr + rn, mask=rn < N).to(tl.float32)[None, :]
    if GELU:
        # The tanh form: 0.5 * (1 + tanh(u)) == sigmoid(2u), here in base 2.
        acc *= fast_recip(fast_exp2(acc * (acc * acc * -0.1029432396 - 2.3022081981)) + 1.0)
    mask = (rm < M)[:, None] & (rn < N)[None, :]
    tl.store(c_ptr + rm[:, None] * ldc + rn[None, :], acc.to(c_ptr.dtype.element_ty), mask=mask)


@triton.jit
def softmax_step(acc, denom, row_max, s, v_ptrs, scale, LAZY: tl.constexpr, TIES_UP: tl.constexpr):
    # One step of the online softmax, in base 2. With LAZY, the sums are rescaled only when some row needs it.
    peak = tl.max(s, 1) * scale
    if not LAZY or tl.max(peak - row_max, 0) > HEADROOM:
        new_max = tl.maximum(row_max, peak)
        alpha = fast_exp2(row_max - new_max)
        denom *= alpha
        acc *= alpha[:, None]
        row_max = new_max
    p = fast_exp2(s * scale - row_max[:, None])
    denom += tl.sum(p, 1)
    if TIES_UP:
        # Where no instruction converts to bf16, this is cheaper than rounding ties to even.
        p = ((p.to(tl.int32, bitcast=True) + 0x8000) >> 16).to(tl.int16).to(tl.bfloat16, bitcast=True)
    return tl.dot(p.to(tl.bfloat16), tl.load(v_ptrs), acc), denom, row_max


@triton.jit
def attend(acc, denom, row_max, q, k_ptr, v_ptr, rm, lo, hi, stride, scale,
           BN: tl.constexpr, D: tl.constexpr, MASKED: tl.constexpr, LAZY: tl.constexpr, TIES_UP: tl.constexpr):
    # The keys lo..hi.
    rn = tl.arange(0, BN)
    rd = tl.arange(0, D)
    k_ptrs = k_ptr + (lo + rn)[None, :] * stride + rd[:, None]
    v_ptrs = v_ptr + (lo + rn)[:, None] * stride + rd[None, :]
    for start in range(lo, hi, BN):
        s = tl.dot(q, tl.load(k_ptrs))
        if MASKED:
            s = tl.where(rm[:, None] >= (start + rn)[None, :], s, float("-inf"))
        acc, denom, row_max = softmax_step(acc, denom, row_max, s, v_ptrs, scale, LAZY, TIES_UP)
        k_ptrs += BN * stride
        v_ptrs += BN * stride
    return acc, denom, row_max


@triton.jit
def attention(q_ptr, k_ptr, v_ptr, out_ptr, head_stride, stride, sm_scale,
              BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr, LAZY: tl.constexpr, TIES_UP: tl.constexpr):
    # Causal forward pass. Grid: (seq / BM, batch * heads); seq % BM == 0.
    tl.assume(head_stride > 0)
    tl.assume(stride > 0)
    first = tl.program_id(0) * BM
    head = tl.program_id(1) * head_stride
    rm = first + tl.arange(0, BM)
    offs = head + rm[:, None] * stride + tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + offs)
    scale = sm_scale * LOG2_E
    acc = tl.zeros((BM, D), tl.float32)
    denom = tl.zeros((BM,), tl.float32)
    row_max = tl.full((BM,), float("-inf"), tl.float32)
    # Only the blocks on the diagonal need the mask.
    acc, denom, row_max = attend(acc, denom, row_max, q, k_ptr + head, v_ptr + head,
                                 rm, 0, first, stride, scale, BN, D, False, LAZY, TIES_UP)
    acc, denom, row_max = attend(acc, denom, row_max, q, k_ptr + head, v_ptr + head,
                                 rm, first, first + BM, stride, scale, BN, D, True, LAZY, TIES_UP)
    tl.store(out_ptr + offs, (acc * fast_recip(denom)[:, None]).to(tl.bfloat16))


@triton.jit
def paged_decode(q_ptr, k_ptr, v_ptr, lengths_ptr, table_ptr, part_ptr, lse_ptr, table_stride, sm_scale,
                 KV_HEADS: tl.constexpr, GROUP: tl.constexpr, PAGE: tl.constexpr, SPLITS: tl.constexpr,
                 BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr, LAZY: tl.constexpr, TIES_UP: tl.constexpr):
    # One query for each head, over caches of [pages, KV_HEADS, PAGE, D]. Grid: (KV_HEADS, batch, SPLITS).
    # The GROUP heads that share keys are the rows of one tile, so the cache is read once.
    tl.assume(table_stride > 0)
    head, seq, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    rm = tl.arange(0, BM)
    rn = tl.arange(0, BN)
    rd = tl.arange(0, D)
    rows = (seq * KV_HEADS + head) * GROUP + rm
    q = tl.load(q_ptr + rows[:, None] * D + rd[None, :], mask=rm[:, None] < GROUP, other=0.0)
    length = tl.load(lengths_ptr + seq)
    scale = sm_scale * LOG2_E
    acc = tl.zeros((BM, D), tl.float32)
    denom = tl.zeros((BM,), tl.float32)
    row_max = tl.full((BM,), float("-inf"), tl.float32)
    share = tl.cdiv(length, SPLITS * BN) * BN
    for start in range(split * share, min(length, (split + 1) * share), BN):
        tl.assume(start >= 0)
        # Keys past the end repeat the last one, so the loads need no masks.
        key = tl.minimum(start + rn, length - 1).to(tl.uint32)
        page = tl.load(table_ptr + seq * table_stride + (key // PAGE).to(tl.int32))
        slot = ((page * KV_HEADS + head) * PAGE + (key % PAGE).to(tl.int32)) * D
        s = tl.dot(q, tl.load(k_ptr + slot[None, :] + rd[:, None]))
        s = tl.where((start + rn < length)[None, :], s, float("-inf"))
        v_ptrs = v_ptr + slot[:, None] + rd[None, :]
        acc, denom, row_max = softmax_step(acc, denom, row_max, s, v_ptrs, scale, LAZY, TIES_UP)
    parts = rows * SPLITS + split
    tl.store(part_ptr + parts[:, None] * D + rd[None, :], acc * fast_recip(denom)[:, None], mask=rm[:, None] < GROUP)
    tl.store(lse_ptr + parts, row_max + tl.log2(denom), mask=rm < GROUP)


@triton.jit
def combine(part_ptr, lse_ptr, out_ptr, SPLITS: tl.constexpr, D: tl.constexpr):
    # Joins the splits of one row of `paged_decode`, by their log-sum-exps in base 2. Grid: (batch * heads).
    row, rd = tl.program_id(0), tl.arange(0, D)
    parts = row * SPLITS + tl.arange(0, SPLITS)
    lse = tl.load(lse_ptr + parts)
    weights = fast_exp2(lse - tl.max(lse, 0))
    total = tl.sum(tl.load(part_ptr + parts[:, None] * D + rd[None, :]) * weights[:, None], 0)
    tl.store(out_ptr + row * D + rd, (total * fast_recip(tl.sum(weights, 0))).to(tl.bfloat16))


@triton.jit
def conv(x_ptr, w_ptr, bias_ptr, out_ptr, batch, H, W, C, F,
         WINDOW: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    # relu(conv2d(x, w) + bias) as an implicit GEMM: channels last, stride 1, and padding that keeps the size.
    # Grid: (pixels / BM, F / BN). C % BK == 0; F % BN == 0.
    tl.assume(H > 0)
    tl.assume(W > 0)
    tl.assume(C > 0)
    tl.assume(F > 0)
    pixels = batch * H * W
    rm = tl.program_id(0) * BM + tl.arange(0, BM)
    rn = tl.program_id(1) * BN + tl.arange(0, BN)
    rk = tl.arange(0, BK)
    # A pixel past the end gets a row that is outside every image.
    row = tl.where(rm < pixels, rm // W % H, -WINDOW)
    col = rm % W
    x_offs = rm[:, None] * C + rk[None, :]
    w_ptrs = w_ptr + rn[None, :] * (WINDOW * WINDOW * C) + rk[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    # One flat loop, which Triton pipelines. A tap's steps follow each other, as they do in the filter.
    steps = C // BK
    for step in range(WINDOW * WINDOW * steps):
        tap = step // steps
        down, across = tap // WINDOW - WINDOW // 2, tap % WINDOW - WINDOW // 2
        inside = (row + down >= 0) & (row + down < H) & (col + across >= 0) & (col + across < W)
        shift = (down * W + across) * C + step % steps * BK
        x = tl.load(x_ptr + (x_offs + shift), mask=inside[:, None], other=0.0)
        acc = tl.dot(x, tl.load(w_ptrs), acc)
        w_ptrs += BK
    acc = tl.maximum(acc + tl.load(bias_ptr + rn).to(tl.float32)[None, :], 0.0)
    tl.store(out_ptr + rm[:, None] * F + rn[None, :], acc.to(tl.float16), mask=(rm < pixels)[:, None])


@triton.jit
def moe(a_ptr, b_ptr, ends_ptr, c_ptr, N, K,
        EXPERTS: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    # The experts' product: each B[N,K]^T takes its own run of the sorted rows of A, which `ends` bounds.
    # Grid: (N / BN, M / BM + EXPERTS), which covers any routing. N % BN == 0; K % BK == 0.
    tl.assume(N > 0)
    tl.assume(K > 0)
    experts = tl.arange(0, EXPERTS)
    ends = tl.load(ends_ptr + experts)
    starts = tl.load(ends_ptr + experts - 1, mask=experts > 0, other=0)
    tiles = tl.cdiv(ends - starts, BM)
    tile = tl.program_id(1) - (tl.cumsum(tiles, 0) - tiles)
    is_mine = (tile >= 0) & (tile < tiles)
    end = tl.sum(tl.where(is_mine, ends, 0), 0)
    if end > 0:
        expert = tl.sum(tl.where(is_mine, experts, 0), 0)
        first = tl.sum(tl.where(is_mine, starts + tile * BM, 0), 0)
        tl.assume(expert >= 0)
        tl.assume(first >= 0)
        rm = first + tl.arange(0, BM)
        rn = tl.program_id(0) * BN + tl.arange(0, BN)
        rk = tl.arange(0, BK)
        # Rows past the expert's last repeat it, so the K loop needs no masks.
        a_ptrs = a_ptr + tl.minimum(rm, end - 1)[:, None] * K + rk[None, :]
        b_ptrs = b_ptr + (expert * N + rn)[None, :] * K + rk[:, None]
        acc = tl.zeros((BM, BN), tl.float32)
        for _ in range(K // BK):
            acc = tl.dot(tl.load(a_ptrs), tl.load(b_ptrs), acc)
            a_ptrs += BK
            b_ptrs += BK
        tl.store(c_ptr + rm[:, None] * N + rn[None, :], acc.to(tl.bfloat16), mask=(rm < end)[:, None])


@dataclass(frozen=True)
class Spec:
    fn: Any
    types: str  # runtime argument types; ":16" marks an integer divisible by 16
    constants: dict[str, int]
    num_warps: int
    num_stages: int
    # Options and constants for an architecture on which the defaults spill, or take more instructions.
    tuned: dict[str, dict[str, int]] = field(default_factory=dict)

    def argument_types(self, arch: str) -> list[str]:
        return self.types.replace("fp8", "fp8e4b8" if arch == "gfx942" else "fp8e4nv").split()

    def settings(self, arch: str, overrides: dict[str, Any]) -> dict[str, Any]:
        """The kernel's constants, which are in capitals, and the compiler's options."""
        defaults = {"num_warps": self.num_warps, "num_stages": self.num_stages, **self.constants}
        return {**defaults, **self.tuned.get(arch, {}), **overrides}


SIZES = " i32:16" * 6
TILE = {"BM": 128, "BN": 128, "BK": 64}
SOFTMAX = {"D": 128, "LAZY": True, "TIES_UP": True}
SPECS: dict[str, Spec] = {
    "silu_mul": Spec(silu_mul, "*fp16 *fp16 *fp16 i32:16", {"BLOCK": 2048}, 4, 1),
    "softmax": Spec(softmax, "*fp16 *fp16 i32:16", {"COLS": 4096}, 4, 1),
    "rmsnorm": Spec(rmsnorm, "*bf16 *bf16 *bf16 i32:16 fp32", {"COLS": 4096}, 4, 1),
    "layernorm": Spec(layernorm, "*fp16 *fp16 *fp16 *fp16 i32:16 fp32", {"COLS": 4096}, 4, 1),
    "gemm128": Spec(gemm, "*fp16 *fp16 *fp16 *fp16" + SIZES, {**TILE, "GROUP": 8, "GELU": True}, 4, 2),
    "gemm_fp8": Spec(gemm, "*fp8 *fp8 *bf16 *bf16" + SIZES, {**TILE, "BK": 128, "GROUP": 8, "GELU": False},
                     4, 2, {"gfx1201": {"num_warps": 8}}),
    "attention": Spec(attention, "*bf16 *bf16 *bf16 *bf16 i32:16 i32:16 fp32", {"BM": 128, "BN": 64, **SOFTMAX},
                      4, 1, {"gfx950": {"TIES_UP": False}, "gfx1201": {"num_warps": 8, "LAZY": False}}),
    "paged_decode": Spec(paged_decode, "*bf16 *bf16 *bf16 *i32 *i32 *fp32 *fp32 i32:16 fp32",
                         {"KV_HEADS": 8, "GROUP": 4, "PAGE": 16, "SPLITS": 8, "BM": 16, "BN": 32, **SOFTMAX},
                         2, 1, {"gfx950": {"TIES_UP": False, "LAZY": False}}),
    "combine": Spec(combine, "*fp32 *fp32 *bf16", {"SPLITS": 8, "D": 128}, 1, 1),
    "conv": Spec(conv, "*fp16 *fp16 *fp16 *fp16 i32 i32 i32 i32:16 i32:16", {"WINDOW": 3, **TILE},
                 4, 2, {"gfx1201": {"num_warps": 8}}),
    "moe": Spec(moe, "*bf16 *bf16 *i32 *bf16 i32:16 i32:16", {"EXPERTS": 8, **TILE},
                4, 2, {"gfx1201": {"num_warps": 8}}),
}
