//! The GEMM family, against sums on the host. Operands are small dyadic numbers, so results must be exact
//! wherever the hardware adds exactly.

mod dispatch;
mod evidence;
mod graphs;
mod harness;
mod ping_pong;
mod quantised;
mod real_sizes;
mod schedules;
mod shapes;
mod skinny;
mod specialized;
