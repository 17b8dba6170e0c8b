// Runs a launch. Each thread is a fibre, and a warp runs as far as it can before the next one starts,
// so what a missing barrier allows does happen. The sanitizers' hooks check what the threads do.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <vector>

#include "device.h"
#include "memory.h"

constexpr unsigned LARGEST_BLOCK = 1024;
constexpr size_t STACK_BYTES = 1 << 20;

enum class State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Fibre {
    ucontext_t context;
    char* stack;
    State state;
    unsigned long long bits, mask;
    int distance;
};

// An H100's.
constexpr unsigned LARGEST_SHARED = 227 << 10;

// What runs blocks, one at a time.
struct Runner;
inline thread_local Runner* running;

struct Runner {
    Fibre fibres[LARGEST_BLOCK] = {};
    alignas(16) unsigned char launch_shared[LARGEST_SHARED];
    const Device* device;
    StandInEntry entry;
    const unsigned long long* parameters;
    const Allocations* allocations;
    struct ResidentLaunch* resident = nullptr;
    unsigned threads, shared_bytes;
    StandInIndex thread, block;
    ucontext_t scheduler;
    Fibre* fibre;
    // Whether any thread of this block has met the others, and whether one has ended without.
    bool has_met, is_independent;
    // The outcome of the last barrier's vote.
    bool is_carried;
    const char* fault;

    // Makes it the calling thread's, for a launch.
    void start(const Device* on, StandInEntry kernel, unsigned block_threads, unsigned bytes,
               const unsigned long long* words, const Allocations* among) {
        running = this;
        device = on;
        entry = kernel;
        threads = block_threads;
        shared_bytes = bytes;
        parameters = words;
        allocations = among;
        has_met = true;
        fault = nullptr;
    }

    ~Runner() {
        for (Fibre& own : fibres) free(own.stack);
    }
};

// The position that comes `turn`th among `count` on this device.
inline unsigned in_order(unsigned turn, unsigned count) {
    return running->device->descending ? count - 1 - turn : turn;
}

[[noreturn]] inline void fault(const char* what) {
    running->fault = what;
    setcontext(&running->scheduler);
    abort();
}

inline void meet(State state) {
    if (running->is_independent) fault("only some threads of a block reach a barrier or a shuffle");
    running->has_met = true;
    running->fibre->state = state;
    swapcontext(&running->fibre->context, &running->scheduler);
}

inline void run_thread() {
    running->entry.call(running->parameters);
    running->fibre->state = State::DONE;
    if (running->has_met) return;
    // The first thread met no other, so the rest need no fibres of their own.
    running->is_independent = true;
    for (unsigned turn = 1; turn < running->threads; turn++) {
        running->thread.x = in_order(turn, running->threads);
        running->entry.call(running->parameters);
    }
}

inline void resume(unsigned thread, bool is_new) {
    Fibre& fibre = running->fibres[thread];
    if (is_new) {
        if (!fibre.stack) fibre.stack = static_cast<char*>(malloc(STACK_BYTES));
        getcontext(&fibre.context);
        fibre.context.uc_stack = {fibre.stack, 0, STACK_BYTES};
        fibre.context.uc_link = &running->scheduler;
        makecontext(&fibre.context, run_thread, 0);
    }
    running->thread.x = thread;
    running->fibre = &fibre;
    swapcontext(&running->scheduler, &fibre.context);
}

inline bool all_agree(const Fibre* first, unsigned count) {
    auto agrees = [&](const Fibre& fibre) { return fibre.state == first->state; };
    return std::all_of(first, first + count, agrees);
}

inline void shuffle(Fibre* warp, unsigned lanes) {
    unsigned long long sent[64];
    for (unsigned lane = 0; lane < lanes; lane++) sent[lane] = warp[lane].bits;
    for (unsigned lane = 0; lane < lanes; lane++) {
        const unsigned source = lane ^ warp[lane].distance;
        const bool names_all = warp[lane].mask == 0 || warp[lane].mask == ~0ull >> (64 - lanes);
        if (source >= lanes || !names_all) running->fault = "a shuffle names the wrong lanes";
        warp[lane].bits = sent[source % lanes];
    }
}

inline bool has_stopped() { return running->fault || running->is_independent; }

// Runs a warp up to its next barrier, or to its end.
inline void run_warp(unsigned first, unsigned lanes, bool is_new) {
    for (; !has_stopped(); is_new = false) {
        for (unsigned turn = 0; turn < lanes && !has_stopped(); turn++) {
            resume(first + in_order(turn, lanes), is_new);
        }
        if (has_stopped() || running->fibres[first].state != State::AT_SHUFFLE) return;
        if (all_agree(running->fibres + first, lanes)) {
            shuffle(running->fibres + first, lanes);
        } else {
            running->fault = "only some lanes of a warp reach a shuffle";
        }
    }
}

inline void run_block() {
    const StandInEntry& entry = running->entry;
    const unsigned lanes = running->device->lanes, warps = (running->threads + lanes - 1) / lanes;
    if (running->has_met) memset(entry.statics_start, 0xff, entry.statics_end - entry.statics_start);
    memset(running->launch_shared, 0xff, running->shared_bytes);
    running->has_met = running->is_independent = false;
    for (bool is_new = true; is_new || running->fibres[0].state != State::DONE; is_new = false) {
        for (unsigned turn = 0; turn < warps; turn++) {
            const unsigned first = in_order(turn, warps) * lanes;
            run_warp(first, std::min(lanes, running->threads - first), is_new);
        }
        if (has_stopped()) return;
        if (!all_agree(running->fibres, running->threads)) {
            running->fault = "only some threads of a block reach a barrier";
            return;
        }
        auto is_for = [](const Fibre& fibre) { return fibre.bits != 0; };
        running->is_carried = std::any_of(running->fibres, running->fibres + running->threads, is_for);
    }
}

// What went wrong, if anything did.
inline const char* run_launch(const Device* device, StandInEntry entry, unsigned blocks,
                              unsigned threads, unsigned shared_bytes,
                              const unsigned long long* parameters) {
    // Ordinary launches take turns, and so can share the stacks.
    static Runner& runner = *new Runner;
    runner.start(device, entry, threads, shared_bytes, parameters, &allocations);
    for (unsigned turn = 0; turn < blocks && !running->fault; turn++) {
        running->block.x = in_order(turn, blocks);
        run_block();
    }
    return running->fault;
}

inline void check_access(uintptr_t start, size_t bytes) {
    auto is_within = [&](const void* first, size_t size) {
        return start >= uintptr_t(first) && start + bytes <= uintptr_t(first) + size;
    };
    const StandInEntry& entry = running->entry;
    const bool is_allowed =
        is_within(running->fibre->stack, STACK_BYTES) ||
        is_within(running->launch_shared, running->shared_bytes) ||
        is_within(running->parameters, entry.parameter_count * 8) ||
        is_within(entry.statics_start, entry.statics_end - entry.statics_start);
    if (is_allowed) return;
    const Allocation* found = find_allocation(start, bytes, running->device, *running->allocations);
    if (!found || found->pinned != found->mapped) fault("a kernel reaches outside the device's allocations");
}

extern "C" {
StandInIndex stand_in_thread() { return running->thread; }
StandInIndex stand_in_block() { return running->block; }
unsigned char* stand_in_launch_shared() { return running->launch_shared; }

bool stand_in_barrier(bool vote) {
    running->fibre->bits = vote;
    meet(State::AT_BARRIER);
    return running->is_carried;
}

unsigned long long stand_in_shuffle(unsigned long long bits, int distance, unsigned long long mask) {
    Fibre& fibre = *running->fibre;
    fibre.bits = bits;
    fibre.distance = distance;
    fibre.mask = mask;
    meet(State::AT_SHUFFLE);
    return fibre.bits;
}

void* stand_in_follow(unsigned long long pointer) {
    return reinterpret_cast<void*>(pointer ^ DEVICE_TAG);
}

#define CHECK_ACCESSES_OF(bytes)                                                     \
    void __asan_load##bytes##_noabort(uintptr_t start) { check_access(start, bytes); } \
    void __asan_store##bytes##_noabort(uintptr_t start) { check_access(start, bytes); }
CHECK_ACCESSES_OF(1)
CHECK_ACCESSES_OF(2)
CHECK_ACCESSES_OF(4)
CHECK_ACCESSES_OF(8)
CHECK_ACCESSES_OF(16)
void __asan_loadN_noabort(uintptr_t start, size_t bytes) { check_access(start, bytes); }
void __asan_storeN_noabort(uintptr_t start, size_t bytes) { check_access(start, bytes); }

#define UNDEFINED(check, what) \
    void __ubsan_handle_##check() { fault("a kernel " what); }
UNDEFINED(add_overflow, "overflows a signed sum")
UNDEFINED(sub_overflow, "overflows a signed difference")
UNDEFINED(mul_overflow, "overflows a signed product")
UNDEFINED(negate_overflow, "overflows a negation")
UNDEFINED(divrem_overflow, "divides by zero, or overflows a quotient")
UNDEFINED(shift_out_of_bounds, "shifts too far")
UNDEFINED(float_cast_overflow, "converts a float that does not fit")
UNDEFINED(out_of_bounds, "reaches outside a scratch array")
UNDEFINED(type_mismatch_v1, "makes a misaligned access")
}
