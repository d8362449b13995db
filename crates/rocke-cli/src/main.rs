//! The `rocke` command line.

fn main() {}
