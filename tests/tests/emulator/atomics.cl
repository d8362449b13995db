// LDS, barriers, atomics of each kind, and the hidden arguments.

#define AGENT __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE
#define GROUP __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP

static void synchronise(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// Takes a generic pointer, which may lie in any space.
__attribute__((noinline)) static uint get(const uint *from) { return *from; }

kernel void test(global ulong *out, ulong seed) {
    local uint bins[8];
    uint item = __builtin_amdgcn_workitem_id_x(), size = __builtin_amdgcn_workgroup_size_x();
    uint thread = __builtin_amdgcn_workgroup_id_x() * size + item;
    if (item < 8) bins[item] = 0;
    synchronise();
    __scoped_atomic_fetch_add(&bins[thread % 8], thread, GROUP);
    synchronise();
    if (item < 8) __scoped_atomic_fetch_add(&out[item], get(&bins[item]), AGENT);

    __scoped_atomic_fetch_max((global long *)&out[8], (long)(get(&thread) - 100L) << 33, AGENT);
    __scoped_atomic_fetch_xor(&out[9], 1UL << thread % 61, AGENT);
    __scoped_atomic_fetch_add((global float *)&out[10], 0.5f, AGENT);
    __scoped_atomic_fetch_add((global double *)&out[11], 0.25, AGENT);
    __scoped_atomic_fetch_add((global uchar *)&out[12] + thread % 2, 1, AGENT);
    __scoped_atomic_fetch_min((global int *)&out[13], 7 - (int)thread, AGENT);
    if (thread == 0) {
        constant uint *hidden = (constant uint *)__builtin_amdgcn_implicitarg_ptr();
        out[14] = hidden[0] * 1000 + size + seed;
        out[15] = __builtin_amdgcn_grid_size_x();
    }
}
