//! Raw symbols of comgr, HIP and LLVM-C, and the compile worker.
