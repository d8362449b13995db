//! Finds ROCm, compiles and caches code objects, and launches them.
