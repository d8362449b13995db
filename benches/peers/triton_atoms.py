"""Builds one small Triton product for each gfx950 matrix instruction that AMD's layout tables lack.

`triton_atoms.py DIR` writes `DIR/<atom>.hsaco`, and prints each one's name, matrix instruction and dynamic LDS bytes.
It needs no GPU.
"""

import re
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

SIDE = tl.constexpr(64)
BYTES = tl.constexpr(128)


@triton.jit
def rows(ptr, LENGTH: tl.constexpr):
    return tl.load(ptr + tl.arange(0, SIDE)[:, None] * LENGTH + tl.arange(0, LENGTH)[None, :])


@triton.jit
def product(a_ptr, b_ptr, a_scales, b_scales, out_ptr, FORMAT: tl.constexpr):
    # out = A @ B.T, where both have 64 rows of 128 bytes.
    length: tl.constexpr = BYTES * 8 // a_ptr.dtype.element_ty.primitive_bitwidth
    a, b = rows(a_ptr, length), rows(b_ptr, length).T
    if FORMAT == "":
        out = tl.dot(a, b)
    else:
        blocks: tl.constexpr = BYTES // (16 if FORMAT == "e2m1" else 32)
        out = tl.dot_scaled(a, rows(a_scales, blocks), FORMAT, b, rows(b_scales, blocks), FORMAT)
    tl.store(out_ptr + tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :], out.to(tl.float32))


# The atom, the side of its result, the operands' type and their MX format.
ATOMS = [
    ("mfma_16x16x32_f16", 16, "fp16", ""),
    ("mfma_32x32x16_f16", 32, "fp16", ""),
    ("mfma_16x16x32_bf16", 16, "bf16", ""),
    ("mfma_32x32x16_bf16", 32, "bf16", ""),
    ("mfma_16x16x64_i8", 16, "i8", ""),
    ("mfma_32x32x32_i8", 32, "i8", ""),
    ("mfma_scale_32x32x64_fp8", 32, "u8", "e4m3"),
    ("mfma_scale_32x32x64_bf8", 32, "u8", "e5m2"),
    ("mfma_scale_32x32x64_fp4", 32, "u8", "e2m1"),
    ("mfma_scale_16x16x128_fp8", 16, "u8", "e4m3"),
    ("mfma_scale_16x16x128_bf8", 16, "u8", "e5m2"),
    ("mfma_scale_16x16x128_fp4", 16, "u8", "e2m1"),
]


def main() -> None:
    for name, side, dtype, mx_format in ATOMS:
        types = [f"*{dtype}", f"*{dtype}", "*u8", "*u8", "*fp32", "constexpr"]
        aligned = {(index,): [["tt.divisibility", 16]] for index in range(5)}
        kernel = triton.compile(
            ASTSource(product, dict(zip(product.arg_names, types)), {"FORMAT": mx_format}, aligned),
            target=GPUTarget("hip", "gfx950", 64),
            options={"num_warps": 4, "enable_fp_fusion": True, "matrix_instr_nonkdim": side},
        )
        (Path(sys.argv[1]) / f"{name}.hsaco").write_bytes(kernel.asm["hsaco"])
        print(name, *set(re.findall(r"v_mfma\w+", kernel.asm["amdgcn"])), kernel.metadata.shared)


if __name__ == "__main__":
    main()
