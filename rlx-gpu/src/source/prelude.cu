// What every printed kernel may use. It is both CUDA and HIP, and needs no header.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

// Both half types exist only in memory. They round to nearest, ties to even, and keep subnormals.
struct f16 {
#ifdef __CUDA_ARCH__
    u16 bits;
    __device__ explicit f16(f32 x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
    __device__ explicit operator f32() const {
        f32 x;
        asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
        return x;
    }
#else
    _Float16 value;
    __device__ explicit f16(f32 x) : value(x) {}
    __device__ explicit operator f32() const { return value; }
#endif
    f16() = default;
};

struct bf16 {
    u16 bits;
    __device__ explicit bf16(f32 x) {
        const u32 wide = __float_as_uint(x);
        bits = x != x ? (wide >> 16) | 0x40 : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
    }
    __device__ explicit operator f32() const { return __uint_as_float(u32(bits) << 16); }
    bf16() = default;
};

// Neighbouring elements in memory, whose alignment lets one instruction move them.
template <class T, int N>
struct alignas(sizeof(T) * N) Packed {
    T at[N];
};

// The same elements in registers.
template <class T, int N>
struct Lanes {
    T at[N];
};

template <class Register, int N, class Element>
__device__ inline Lanes<Register, N> load_lanes(const Element* from) {
    const Packed<Element, N> packed = *reinterpret_cast<const Packed<Element, N>*>(from);
    Lanes<Register, N> lanes;
#pragma unroll
    for (int lane = 0; lane < N; lane++) {
        lanes.at[lane] = Register(packed.at[lane]);
    }
    return lanes;
}

template <class Register, int N, class Element>
__device__ inline void store_lanes(Element* to, const Lanes<Register, N> lanes) {
    Packed<Element, N> packed;
#pragma unroll
    for (int lane = 0; lane < N; lane++) {
        packed.at[lane] = Element(lanes.at[lane]);
    }
    *reinterpret_cast<Packed<Element, N>*>(to) = packed;
}

// A word at any position in an array of bytes, which is itself aligned. Where the position is known
// to be aligned too, the compiler keeps only the first branch.
__device__ inline u64 load_word(const u8* bytes, i32 position) {
    u64 word = 0;
    if ((position & 7) == 0) {
        word = *reinterpret_cast<const u64*>(bytes + position);
    } else {
#pragma unroll
        for (int byte = 0; byte < 8; byte++) {
            word |= u64(bytes[position + byte]) << 8 * byte;
        }
    }
    return word;
}

__device__ inline void store_word(u8* bytes, i32 position, u64 word) {
    if ((position & 7) == 0) {
        *reinterpret_cast<u64*>(bytes + position) = word;
    } else {
#pragma unroll
        for (int byte = 0; byte < 8; byte++) {
            bytes[position + byte] = u8(word >> 8 * byte);
        }
    }
}

// Shuffles stay among this many neighbouring threads: a warp, or half of a wave of 64.
constexpr int WARP = 32;

// The value of the thread whose number differs in the bit `distance`. The `+` makes a bool an int.
template <int TEAM, class T>
__device__ inline T exchange(T value, int distance) {
#ifdef __HIP__
    return T(__shfl_xor(+value, distance));
#else
    return T(__shfl_xor_sync(~0u >> (TEAM < WARP ? WARP - TEAM : 0), +value, distance));
#endif
}

// Where the warps of a team leave their totals. All folds of a type share it, however many there are.
template <int TEAM, class T>
__device__ inline T* warp_totals() {
    __shared__ T totals[TEAM / WARP];
    return totals;
}

// Combines a value over each group of WIDTH threads, and gives the total to all of the group.
template <int TEAM, int WIDTH, class T, class Combine>
__device__ inline T team_fold(T total, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < WIDTH && distance < WARP; distance *= 2) {
        total = combine(total, exchange<TEAM>(total, distance));
    }
    if constexpr (WIDTH > WARP) {
        T* const totals = warp_totals<TEAM, T>();
        if (threadIdx.x % WARP == 0) {
            totals[threadIdx.x / WARP] = total;
        }
        __syncthreads();
        const int first = threadIdx.x / WIDTH * (WIDTH / WARP);
        total = totals[first];
#pragma unroll
        for (int warp = 1; warp < WIDTH / WARP; warp++) {
            total = combine(total, totals[first + warp]);
        }
        __syncthreads();
    }
    return total;
}

// The shared memory that comes with a launch.
alignas(16) extern __shared__ u8 launch_shared[];
