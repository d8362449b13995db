//! Attention, its gradients and its cache, against an f64 reference.

mod amd_grids;
mod backward;
mod backward_ping_pong;
mod cache;
mod case;
mod forward;
mod graphs;
mod harness;
mod ping_pong;
mod producer;
mod reference;
