//! The sizes of a launch.

use std::fmt;

/// The size of a head in every attention problem.
pub const HEAD_DIM: u64 = 128;
/// The keys in a page of a cache.
pub const PAGE_SIZE: u64 = 16;

/// What a code object is launched on. Its name settles the types, and which pass of attention it is.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Problem {
    Gemm(Gemm),
    Attention(Attention),
    Paged(Paged),
}

/// `A[m, k] B[n, k]ᵀ`.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Gemm {
    pub m: u64,
    pub n: u64,
    pub k: u64,
    pub split_k: u64,
    pub has_bias: bool,
    /// Of an element of the result.
    pub out_bytes: u64,
}

/// Self-attention in bf16, over sequences of `len` positions.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Attention {
    pub batch: u64,
    pub heads: u64,
    pub kv_heads: u64,
    pub len: u64,
    pub is_causal: bool,
}

/// One bf16 query for each sequence and head, over a paged cache.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Paged {
    pub batch: u64,
    pub heads: u64,
    pub kv_heads: u64,
    pub keys: u64,
    /// Whether the cache is fp8, and not bf16.
    pub is_fp8: bool,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Problem::Gemm(it) => write!(f, "{}x{}x{} split {}", it.m, it.n, it.k, it.split_k),
            Problem::Attention(it) => {
                write!(f, "{}x{}/{}x{}", it.batch, it.heads, it.kv_heads, it.len)
            }
            Problem::Paged(it) => {
                write!(f, "{}x{}/{}x{}", it.batch, it.heads, it.kv_heads, it.keys)
            }
        }
    }
}
