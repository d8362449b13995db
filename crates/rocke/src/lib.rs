//! A GPU kernel engine for AMD GPUs.
