//! Discovery, the compilers, their isolation, the cache and bundles.

mod bundle;
mod cache;
mod comgr;
mod discovery;
mod hazards;
mod hosts;
mod isolation;
mod real_compilers;
mod staggered;
mod support;
mod topology;
