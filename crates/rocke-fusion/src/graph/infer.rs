//! Type inference: a method of the graph for each primitive, which checks the operands by
//! PyTorch's rules and adds the nodes.

mod as_strided;
mod broadcast;
mod concat;
mod matmul;
mod pointwise;
mod promotion;
mod reduce;
mod slice;
mod views;
