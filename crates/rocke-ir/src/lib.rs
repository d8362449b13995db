//! Typed SSA for GPU kernels: builder, verifier, passes and text form.
