//! Reads, validates and links AMDGPU code objects.
