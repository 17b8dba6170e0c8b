// Kernels that run beside the host. Each block has a thread, and its own copy of its module's statics.
#pragma once

#include <atomic>
#include <chrono>
#include <list>
#include <thread>

#include "threads.h"

// What befalls the resident kernels of a device, for as long as it is set.
enum class Trouble {
    NONE,
    // The last block does not start.
    CROWDED,
    // A kernel stalls or faults once it has told the host that it has taken a request, or served one.
    STALL,
    STALL_AFTER_REPLY,
    FAULT,
    // The mailbox is of the next version.
    OTHER_VERSION,
};

struct Activity {
    std::atomic<Trouble> trouble;
    std::atomic<size_t> launches, blocks, most_blocks;
    std::atomic<bool> has_ignored_a_stop;
};

inline Activity& activity_of(const Device* device) {
    static std::mutex mutex;
    static auto& all = *new std::map<const Device*, Activity>;
    std::lock_guard turn(mutex);
    return all[device];
}

inline void nap() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

// A long nap counts as a short one, so that a pause of the whole process is no failure.
template <class Condition>
void await(Condition has_ended) {
    using namespace std::chrono;
    for (nanoseconds waited{}; !has_ended();) {
        require(waited < 30s, "a call waits for the whole device, and a resident kernel never leaves");
        const auto start = steady_clock::now();
        nap();
        waited += std::min<nanoseconds>(steady_clock::now() - start, 10ms);
    }
}

// What a real driver may do whenever it allocates, frees, loads or unloads.
inline void wait_for_device(const Device* device) {
    forbid_in_capture();
    await([&activity = activity_of(device)] { return activity.blocks == 0; });
}

struct ResidentLaunch {
    std::vector<unsigned long long> parameters;
    // Nothing is allocated or freed while it runs.
    Allocations allocations;
    Activity* activity;
    std::list<std::thread> threads;
    std::atomic<size_t> unfinished;
    std::atomic<const char*> fault = nullptr;

    // There is an entry for each block.
    ResidentLaunch(const Device* device, const std::vector<StandInEntry>& entries, unsigned block_threads,
                   unsigned shared_bytes, std::vector<unsigned long long> given)
        : parameters(given), allocations(::allocations), activity(&activity_of(device)),
          unfinished(entries.size()) {
        if (activity->trouble == Trouble::OTHER_VERSION) {
            static_cast<uint64_t*>(stand_in_follow(parameters[0]))[1]++;
        }
        activity->launches++;
        activity->most_blocks = std::max<size_t>(activity->most_blocks, activity->blocks += entries.size());
        for (unsigned block = 0; block < entries.size(); block++) {
            const bool is_last = block + 1 == entries.size();
            threads.emplace_back([=, entry = entries[block]] {
                while (is_last && activity->trouble == Trouble::CROWDED) nap();
                Runner runner;
                runner.start(device, entry, block_threads, shared_bytes, parameters.data(), &allocations);
                runner.resident = this;
                runner.block.x = block;
                run_block();
                const char* none = nullptr;
                if (runner.fault) fault.compare_exchange_strong(none, runner.fault);
                activity->blocks--;
                unfinished--;
            });
        }
    }

    ~ResidentLaunch() {
        for (std::thread& thread : threads) thread.join();
    }
};

// A thread that polls lets the host and the other blocks run, and ends when one of those faults.
inline void pause_block() {
    require(running->resident, "an ordinary kernel polls");
    if (const char* other = running->resident->fault) fault(other);
    nap();
}

inline void check_atomic(const void* at, size_t bytes, int scope) {
    check_access(uintptr_t(at), bytes);
    const bool is_host = is_allocated(uintptr_t(at), bytes, running->device, true, *running->allocations);
    if (is_host && scope != __HIP_MEMORY_SCOPE_SYSTEM) fault("an access to the host lacks the system's scope");
}

extern "C" {
unsigned long long stand_in_load(const void* from, unsigned long bytes, int scope) {
    check_atomic(from, bytes, scope);
    if (scope == __HIP_MEMORY_SCOPE_AGENT) pause_block();
    return bytes == 8 ? __atomic_load_n(static_cast<const uint64_t*>(from), __ATOMIC_ACQUIRE)
                      : __atomic_load_n(static_cast<const uint32_t*>(from), __ATOMIC_ACQUIRE);
}

void stand_in_store(unsigned long long* to, unsigned long long word, int scope) {
    constexpr size_t STOP = 16, TAKEN = 48, SERVED = 49;
    check_atomic(to, sizeof word, scope);
    __atomic_store_n(to, word, __ATOMIC_RELEASE);
    auto* header = static_cast<unsigned long long*>(stand_in_follow(running->parameters[0]));
    Activity& activity = *running->resident->activity;
    auto is_due = [&](Trouble trouble, size_t at) { return to == header + at && activity.trouble == trouble; };
    for (; is_due(Trouble::STALL, TAKEN) || is_due(Trouble::STALL_AFTER_REPLY, SERVED); nap()) {
        if (__atomic_load_n(header + STOP, __ATOMIC_ACQUIRE)) activity.has_ignored_a_stop = true;
    }
    if (is_due(Trouble::FAULT, TAKEN)) fault("a fault was asked for");
}

unsigned stand_in_add(unsigned* to, unsigned term, int scope) {
    check_atomic(to, sizeof term, scope);
    return __atomic_fetch_add(to, term, __ATOMIC_ACQ_REL);
}

unsigned long long stand_in_nanoseconds() {
    pause_block();
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}
}
