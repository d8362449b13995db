//! GPU target facts, matrix atoms and kernel signatures.
