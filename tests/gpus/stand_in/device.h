// What CUDA and HIP give a kernel, for g++. The stand-in's compiler includes it before the source.
#pragma once

#define __device__
#define __global__
#define __launch_bounds__(threads)
// A copy of a module runs one block at a time, which starts with the statics filled with rubbish.
#define __shared__ static

struct StandInIndex {
    unsigned x;
};

// What the stand-in needs to know about a kernel.
struct StandInEntry {
    void (*call)(const unsigned long long* parameters);
    unsigned long parameter_count;
    char *statics_start, *statics_end;
};

#pragma GCC visibility push(default)
extern "C" {
StandInIndex stand_in_thread(), stand_in_block();
unsigned char* stand_in_launch_shared();
// Whether any thread of the block has voted yes.
bool stand_in_barrier(bool vote);
unsigned long long stand_in_shuffle(unsigned long long bits, int distance, unsigned long long mask);
void* stand_in_follow(unsigned long long device_pointer);
unsigned long long stand_in_load(const void* from, unsigned long bytes, int scope);
void stand_in_store(unsigned long long* to, unsigned long long word, int scope);
unsigned stand_in_add(unsigned* to, unsigned term, int scope);
unsigned long long stand_in_nanoseconds();
}
#pragma GCC visibility pop

#define __HIP_MEMORY_SCOPE_AGENT 4
#define __HIP_MEMORY_SCOPE_SYSTEM 5

// An MI210's clock has 25 MHz.
constexpr int HIP_TICK_NANOSECONDS = 40;

#ifdef STAND_IN_KERNEL

#define threadIdx stand_in_thread()
#define blockIdx stand_in_block()
#define __syncthreads() stand_in_barrier(false)
#define __syncthreads_or stand_in_barrier
// g++ cannot take PTX, so both vendors get HIP's atomics. They are at least as strong as asked for.
#define __hip_atomic_load(from, order, scope) stand_in_load(from, sizeof *(from), scope)
#define __hip_atomic_store(to, word, order, scope) stand_in_store(to, word, scope)
#define __hip_atomic_fetch_add(to, term, order, scope) stand_in_add(to, term, scope)
#define __builtin_amdgcn_fence(order, scope) __atomic_thread_fence(order)
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, double(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, static_cast<long long>(x))

extern "C" {
float fabsf(float), floorf(float), ceilf(float), rintf(float), truncf(float), sqrtf(float);
double fabs(double), floor(double), ceil(double), rint(double), trunc(double), sqrt(double);
float fmaf(float, float, float);
double fma(double, double, double);
// Hidden, or they would be those of a program that exports its own, as some Pythons do.
__attribute__((visibility("hidden"))) extern char __bss_start[], _end[];
}

template <class T>
T stand_in_exchange(T value, int distance, unsigned long long mask) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = stand_in_shuffle(bits, distance, mask);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// Each vendor has only its own shuffle and clock. A mask of 0 stands for whichever lanes there are.
#ifdef __HIP__
#define __shfl_xor(value, distance) stand_in_exchange(value, distance, 0)
#define wall_clock64() (stand_in_nanoseconds() / HIP_TICK_NANOSECONDS)
#else
#define wall_clock64 stand_in_nanoseconds
#define __shfl_xor_sync(mask, value, distance) stand_in_exchange(value, distance, mask)
#endif

template <class T>
struct StandInParameter {
    static_assert(sizeof(T) == 8, "the backend passes 8 bytes for each parameter");
    static T from(unsigned long long word) { return word; }
};

template <class T>
struct StandInParameter<T*> {
    static T* from(unsigned long long word) { return static_cast<T*>(stand_in_follow(word)); }
};

template <auto kernel, class... Parameters>
StandInEntry stand_in_entry(void (*)(Parameters...)) {
    // The items of a braced list are evaluated in order.
    struct Call {
        Call(Parameters... parameters) { kernel(parameters...); }
    };
    auto call = [](const unsigned long long* next) {
        Call{StandInParameter<Parameters>::from(*next++)...};
    };
    return {call, sizeof...(Parameters), __bss_start, _end};
}

#define STAND_IN_EXPORT(kernel)                                                       \
    extern "C" __attribute__((visibility("default"))) StandInEntry entry_##kernel() { \
        return stand_in_entry<kernel>(kernel);                                        \
    }

#endif
