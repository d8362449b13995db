// Ordinary C, built both for the host and as a kernel. The two must agree bit for bit.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long u64;
typedef short i16x4 __attribute__((ext_vector_type(4)));
typedef u8 u8x4 __attribute__((ext_vector_type(4)));
typedef float f32x4 __attribute__((ext_vector_type(4)));
typedef _Float16 f16x2 __attribute__((ext_vector_type(2)));
typedef u32 u32x16 __attribute__((ext_vector_type(16)));

#define THREADS 200
#define RESULTS 256
#define BITS(type, x) __builtin_bit_cast(type, x)
#define PUT(x) (*out++ = (u64)(x))

static const u16 PRIMES[8] = {2, 3, 5, 7, 11, 13, 17, 19};

static u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

#define INTEGERS(U, S)                                                                                     \
    do {                                                                                                   \
        U x = a, y = (U)b >> (a >> 58) % (8 * sizeof(U)) | 2, n = b % (8 * sizeof(U));                     \
        S s = x, t = (S)y & ~1;                                                                            \
        PUT(x / y ^ x % y << 1), PUT(s / t ^ (u64)(s % t) << 1), PUT((U)(x * y + n));                      \
        PUT((U)(x << n) ^ x >> n), PUT(s >> n), PUT(x < y ? x : y), PUT(s > t ? s : t);                    \
        PUT(__builtin_elementwise_add_sat(x, y) ^ __builtin_elementwise_sub_sat(s, t));                    \
        PUT(__builtin_popcountg(x) + 64 * __builtin_clzg(y) + 4096 * __builtin_ctzg(y));                   \
        PUT(__builtin_elementwise_bitreverse(x)), PUT(__builtin_mul_overflow(s, t, &t));                   \
        PUT(BITS(u32, (float)s) ^ BITS(u64, (double)x));                                                   \
    } while (0)

#define FLOATS(F, U)                                                                                       \
    do {                                                                                                   \
        F x = (F)((short)a / 256.0f), y = (F)(((short)b | 1) / 512.0f), z = x * y;                         \
        PUT(BITS(U, z)), PUT(BITS(U, (F)(x - y))), PUT(BITS(U, (F)(x / y)));                               \
        PUT(BITS(U, __builtin_elementwise_floor(x))), PUT(BITS(U, __builtin_elementwise_roundeven(y)));    \
        PUT(BITS(U, __builtin_elementwise_max(x, -y))), PUT(BITS(U, __builtin_elementwise_copysign(x, y))); \
        PUT((long)z), PUT((u32)__builtin_elementwise_abs(z)), PUT((x < y) + 2 * (x >= z) + 4 * !(y > z));  \
    } while (0)

__attribute__((noinline)) static u64 collatz(u64 n) {
    u64 steps = 0;
    for (; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
    return steps;
}

__attribute__((noinline)) static u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

__attribute__((noinline)) static void sort(u16 *values, int len) {
    for (int i = 1; i < len; i++)
        for (int j = i; j > 0 && values[j - 1] > values[j]; j--) {
            u16 kept = values[j];
            values[j] = values[j - 1], values[j - 1] = kept;
        }
}

__attribute__((noinline)) static u64 *arithmetic(u64 *out, u64 a, u64 b) {
    INTEGERS(u8, signed char);
    INTEGERS(u16, short);
    INTEGERS(u32, int);
    INTEGERS(u64, long);
    FLOATS(_Float16, u16);
    FLOATS(float, u32);
    FLOATS(double, u64);
    return out;
}

// With operands that are the same in every lane, this goes to the scalar unit.
__attribute__((always_inline)) static inline u64 *uniform(u64 *out, u64 a, u64 b) {
    INTEGERS(u16, short);
    INTEGERS(u32, int);
    INTEGERS(u64, long);
    FLOATS(_Float16, u16);
    FLOATS(float, u32);
    return out;
}

__attribute__((always_inline)) static inline void work(u64 *out, u32 thread, u64 seed) {
    u64 a = mix(seed + thread), b = mix(a);
    out = uniform(arithmetic(out, a, b), mix(seed), mix(seed + 1000));
    PUT((unsigned __int128)a * b >> 64), PUT(__builtin_bswap32(a)), PUT(__builtin_rotateleft32(a, b));
    PUT(BITS(u64, __builtin_fma((double)a, 1e-9, (double)(int)b))), PUT(BITS(u32, __builtin_sqrtf(a >> 9)));
    PUT(BITS(u16, (_Float16)((long)a * 0x1p-55))), PUT(BITS(u32, __builtin_ldexpf((int)a, b % 40 - 170)));
    PUT(collatz(thread + 1)), PUT(fibonacci(thread % 7)), PUT(PRIMES[a % 8]);

    i16x4 p = BITS(i16x4, a), q = BITS(i16x4, b);
    u8x4 r = BITS(u8x4, (u32)a), s = BITS(u8x4, (u32)b);
    f32x4 f = __builtin_convertvector(p, f32x4), g = __builtin_convertvector(r, f32x4);
    f16x2 h = __builtin_convertvector(g.xy, f16x2), k = __builtin_convertvector(g.zw / 64.0f, f16x2);
    PUT(BITS(u64, __builtin_elementwise_max(p * q.wzyx, p >> (q & 15)))), PUT(BITS(u32, (r + s.yxwz) * r ^ s >> 3));
    PUT(BITS(u64, (f * g.yxwz - f.wwxx).xw)), PUT(BITS(u32, h * k.yx)), PUT(BITS(u32, h.xx - k));

    u32x16 lanes;
    for (int i = 0; i < 16; i++) lanes[i] = a >> i;
    lanes[seed % 16] = b;
    PUT(lanes[(seed >> 4) % 16]), PUT(lanes[b % 16]);

    u16 values[24];
    for (int i = 0; i < 24; i++) values[i] = mix(a + i);
    sort(values, 4 + thread % 20);
    PUT(values[b % 24]);
    switch (a % 5) {
    case 0: PUT(b + 1); break;
    case 1: PUT(b * 3); break;
    case 3: return;
    default: PUT(~b);
    }
    PUT(1);
}

#ifdef __AMDGPU__
__attribute__((amdgpu_kernel, visibility("default"))) void test(u64 *out, u64 seed) {
    u32 thread = __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x();
    if (thread < THREADS) work(out + thread * RESULTS, thread, seed);
}
#else
long write(int, const void *, unsigned long);
long atol(const char *);

int main(int count, char **arguments) {
    static u64 out[THREADS][RESULTS];
    for (u32 thread = 0; thread < THREADS; thread++) work(out[thread], thread, atol(arguments[1]));
    return write(1, out, sizeof out) != sizeof out;
}
#endif
