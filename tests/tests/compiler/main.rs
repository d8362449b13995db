//! Discovery, the compilers, their isolation, the cache and bundles.

mod real_compilers;
mod support;
