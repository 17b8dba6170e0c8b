// What CUDA and HIP give a kernel, for g++. The stand-in's compiler includes it before the source.
#pragma once

#define __device__
#define __global__
#define __launch_bounds__(threads)
// Blocks run one at a time, and each starts with a module's zeroed statics filled with rubbish.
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
extern StandInIndex threadIdx, blockIdx;
void stand_in_barrier();
unsigned long long stand_in_shuffle(unsigned long long bits, int distance, unsigned long long mask);
void* stand_in_follow(unsigned long long device_pointer);
}
#pragma GCC visibility pop

#ifdef STAND_IN_KERNEL

#define __syncthreads stand_in_barrier
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, double(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, static_cast<long long>(x))

extern "C" {
float fabsf(float), floorf(float), ceilf(float), rintf(float), truncf(float), sqrtf(float);
double fabs(double), floor(double), ceil(double), rint(double), trunc(double), sqrt(double);
float fmaf(float, float, float);
double fma(double, double, double);
extern char __bss_start[], _end[];
}

template <class T>
T stand_in_exchange(T value, int distance, unsigned long long mask) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = stand_in_shuffle(bits, distance, mask);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// Each vendor has only its own shuffle. A mask of 0 stands for whichever lanes there are.
#ifdef __HIP__
#define __shfl_xor(value, distance) stand_in_exchange(value, distance, 0)
#else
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
