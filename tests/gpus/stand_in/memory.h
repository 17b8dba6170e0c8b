// The stand-in's devices, and their memory.
//
// A device pointer is a host address with a tag in its top bits, so the host faults if it follows one.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>

// The two vendors give these errors the same numbers.
enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    NOT_FOUND = 500,
    NOT_READY = 600,
    FAULT = 700,
};

struct Device {
    const char* name;
    const char* architecture;
    unsigned lanes;
    // Whether blocks, warps and lanes run from the last to the first.
    bool descending;
    // Behaves as if the backend's calls to wait had been removed.
    bool ignores_waits;
    int cores = 4;
};

// A vendor's devices. A test may add one for itself, which only its own thread counts.
struct Devices {
    std::deque<Device> all;
    const size_t usual = all.size();
    static inline thread_local size_t added_end;

    size_t count() const { return std::min(all.size(), std::max(usual, added_end)); }

    int add(int like, int cores) {
        all.push_back(all[like]);
        all.back().cores = cores;
        return (added_end = all.size()) - 1;
    }
};

// One call at a time, from any thread.
inline std::recursive_mutex driver_mutex;

// What the last error of this thread was about.
inline thread_local std::string last_problem;

inline Status fail(Status status, const std::string& problem) {
    last_problem = problem;
    return status;
}

// For mistakes that a real driver may not report, or whose report the backend would only log.
inline void require(bool condition, const char* rule) {
    if (!condition) {
        fprintf(stderr, "stand-in driver: %s\n", rule);
        abort();
    }
}

// Starts an exported function. With STAND_IN_TRACE set, its name goes to standard error.
#define DRIVER_CALL                        \
    std::lock_guard turn(driver_mutex);    \
    if (getenv("STAND_IN_TRACE")) fprintf(stderr, "%s\n", __func__)

// While a thread captures a stream, it may not allocate, free, load or wait.
inline thread_local bool is_capturing;
inline void forbid_in_capture() { require(!is_capturing, "a call that a capture forbids"); }

inline int number_or(const char* variable, int usual) {
    const char* number = getenv(variable);
    return number ? atoi(number) : usual;
}

inline int cuda_version() { return number_or("STAND_IN_CUDA_VERSION", 13000); }
inline int hip_version() { return number_or("STAND_IN_HIP_VERSION", 60342134); }

constexpr uint64_t DEVICE_TAG = uint64_t{0xd0} << 56;
constexpr size_t LARGEST_ALLOCATION = size_t{1} << 30;

struct Allocation {
    size_t bytes;
    const Device* device;
    bool pinned;
    // Whether kernels can reach it, though it is the host's.
    bool mapped;
};

// By host address.
using Allocations = std::map<uintptr_t, Allocation>;
inline Allocations allocations;

// The live allocation of a device that a range of host addresses lies within.
inline const Allocation* find_allocation(uintptr_t start, size_t bytes, const Device* device,
                                         const Allocations& among) {
    auto next = among.upper_bound(start);
    if (next == among.begin()) return nullptr;
    auto& [base, found] = *--next;
    return found.device == device && start - base + bytes <= found.bytes ? &found : nullptr;
}

inline bool is_allocated(uintptr_t start, size_t bytes, const Device* device, bool pinned,
                         const Allocations& among = allocations) {
    const Allocation* found = find_allocation(start, bytes, device, among);
    return found && found->pinned == pinned;
}

inline void wait_for_device(const Device* device);

inline Status memory_info(const Device* device, size_t* free, size_t* total) {
    *free = *total = 64 * LARGEST_ALLOCATION;
    for (const auto& [start, allocation] : allocations) {
        if (allocation.device == device && !allocation.pinned) *free -= allocation.bytes;
    }
    return SUCCESS;
}

// New memory is full of NaNs.
inline Status allocate(const Device* device, size_t bytes, bool pinned, uint64_t* pointer,
                       bool mapped = false) {
    wait_for_device(device);
    if (bytes == 0) return fail(INVALID_VALUE, "an allocation of no bytes");
    if (bytes > LARGEST_ALLOCATION) return fail(OUT_OF_MEMORY, "out of memory");
    // The gap after it keeps a short overrun from landing in the next one.
    void* start = aligned_alloc(256, (bytes / 256 + 2) * 256);
    memset(start, 0xff, bytes);
    allocations[uintptr_t(start)] = {bytes, device, pinned, mapped};
    *pointer = uintptr_t(start) ^ (pinned ? 0 : DEVICE_TAG);
    return SUCCESS;
}

inline Status release(const Device* device, uint64_t pointer, bool pinned) {
    wait_for_device(device);
    const uintptr_t start = pointer ^ (pinned ? 0 : DEVICE_TAG);
    const bool is_whole = allocations.count(start) && is_allocated(start, 1, device, pinned);
    require(is_whole, "what is freed is not a live allocation of the thread's device");
    allocations.erase(start);
    free(reinterpret_cast<void*>(start));
    return SUCCESS;
}

// A kernel's address for pinned memory.
inline Status map_pinned(const Device* device, uint64_t pointer, uint64_t* mapped) {
    const Allocation* found = find_allocation(pointer, 1, device, allocations);
    if (!found || !found->mapped) return fail(INVALID_VALUE, "the memory is not mapped");
    *mapped = pointer ^ DEVICE_TAG;
    return SUCCESS;
}
