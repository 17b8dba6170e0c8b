
// The device's end of a mailbox. `resident/protocol` is the host's, and describes the memory.

constexpr u64 MAGIC = 0x584f424d5f584c52;
constexpr u64 ABI_VERSION = 1;

enum Status : u64 { LAUNCHED = 1, ONLINE, LEFT, REFUSED };

// The first four words are the same in every version.
struct Header {
    u64 magic, version, status, kernel_version;
    alignas(128) u64 stop;
    alignas(128) u64 published;
    alignas(128) u64 taken;
    u64 served;
    alignas(128) u64 has_started[64];
};

// In device memory, for a kernel of several blocks.
struct Meeting {
    u32 arrivals, has_request;
};

// The accesses that the host shares have the system's scope, and those among blocks the device's.
#ifdef __CUDA_ARCH__

__device__ inline u64 acquire_from_host(const u64* from) {
    u64 word;
    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
    return word;
}

__device__ inline void release_to_host(u64* to, u64 word) {
    asm volatile("st.release.sys.u64 [%0], %1;" : : "l"(to), "l"(word) : "memory");
}

__device__ inline void post_to_host(u64* to, u64 word) {
    asm volatile("st.relaxed.sys.u64 [%0], %1;" : : "l"(to), "l"(word) : "memory");
}

__device__ inline u32 acquire_on_device(const u32* from) {
    u32 word;
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
    return word;
}

__device__ inline u32 add_on_device(u32* to, u32 term) {
    u32 old;
    asm volatile("atom.release.gpu.add.u32 %0, [%1], %2;" : "=r"(old) : "l"(to), "r"(term) : "memory");
    return old;
}

// One thread's release covers all that its block did before a barrier.
__device__ inline void before_release_to_host() {}
__device__ inline void before_release_on_device() {}

__device__ inline u64 ticks() {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

#else

__device__ inline u64 acquire_from_host(const u64* from) {
    return __hip_atomic_load(from, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM);
}

__device__ inline void release_to_host(u64* to, u64 word) {
    __hip_atomic_store(to, word, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
}

__device__ inline void post_to_host(u64* to, u64 word) {
    __hip_atomic_store(to, word, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

__device__ inline u32 acquire_on_device(const u32* from) {
    return __hip_atomic_load(from, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT);
}

__device__ inline u32 add_on_device(u32* to, u32 term) {
    return __hip_atomic_fetch_add(to, term, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
}

// A wave waits only for its own stores, so each one does before the barrier.
__device__ inline void before_release_to_host() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, ""); }
__device__ inline void before_release_on_device() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent"); }

__device__ inline u64 ticks() { return wall_clock64(); }

#endif

// All the threads of the kernel.
struct Crew {
    Meeting* meeting;
    u32 blocks;

    // A barrier for all of them. The blocks' terms add up to the top bit, so nothing needs a reset.
    __device__ void meet() const {
        if (blocks > 1) {
            before_release_on_device();
            __syncthreads();
            if (threadIdx.x == 0) {
                constexpr u32 TOP = 1u << 31;
                const u32 old = add_on_device(&meeting->arrivals, blockIdx.x ? 1 : TOP - (blocks - 1));
                while (((acquire_on_device(&meeting->arrivals) ^ old) & TOP) == 0) {
                }
            }
        }
        __syncthreads();
    }

    // Runs a launch. A block takes as many pieces at a time as it has room for. Where the members of
    // a team meet, the whole block does, so those with no piece left repeat the last and store nothing.
    template <u32 TEAM, bool MEETS, class Piece>
    __device__ void launch(u32 pieces, Piece piece) const {
        constexpr u32 TEAMS = THREADS / TEAM;
        for (u32 first = blockIdx.x * TEAMS; first < pieces; first += blocks * TEAMS) {
            const u32 own = first + threadIdx.x / TEAM;
            const bool is_live = pieces % TEAMS == 0 || own < pieces;
            if (MEETS || is_live) {
                piece(i32(is_live ? own : pieces - 1), is_live);
            }
            if (MEETS && first + blocks * TEAMS < pieces) {
                __syncthreads();
            }
        }
        meet();
    }

    // The condition of a branch, whose slot may be reused once all have read it.
    __device__ bool holds(const u8* condition) const {
        const bool value = *condition != 0;
        meet();
        return value;
    }
};

// By one block. Both ends are aligned to 16 bytes.
__device__ inline void copy(u8* to, const u8* from, u32 bytes) {
    typedef Packed<u32, 4> Chunk;
    for (u32 chunk = threadIdx.x; chunk < bytes / 16; chunk += THREADS) {
        reinterpret_cast<Chunk*>(to)[chunk] = reinterpret_cast<const Chunk*>(from)[chunk];
    }
    for (u32 byte = bytes / 16 * 16 + threadIdx.x; byte < bytes; byte += THREADS) {
        to[byte] = from[byte];
    }
}

// A request or a reply, as one thread of the first block sees it. In a small one each of the first
// threads has a word: a ticket and four bytes. A large one has a word with a ticket, and plain bytes.
template <u32 WORDS, bool IS_LARGE>
struct Message {
    u64* words;
    u32 own;

    __device__ u8* plain() const { return reinterpret_cast<u8*>(words + PLAIN_START); }

    __device__ void take(u8* to, u32 offset, u32 bytes) const {
        const u32 at = threadIdx.x * 4 - offset;
        if (IS_LARGE) {
            copy(to, plain() + offset, bytes);
        } else if (at < bytes / 4 * 4) {
            *reinterpret_cast<u32*>(to + at) = own;
        } else if (at < bytes) {
            for (u32 byte = 0; byte < bytes % 4; byte++) {
                to[at + byte] = u8(own >> 8 * byte);
            }
        }
    }

    __device__ void put(const u8* from, u32 offset, u32 bytes) {
        const u32 at = threadIdx.x * 4 - offset;
        if (IS_LARGE) {
            copy(plain() + offset, from, bytes);
        } else if (at < bytes / 4 * 4) {
            own = *reinterpret_cast<const u32*>(from + at);
        } else if (at < bytes) {
            for (u32 byte = 0; byte < bytes % 4; byte++) {
                own |= u32(from[at + byte]) << 8 * byte;
            }
        }
    }
};

typedef Message<REQUEST_WORDS, REQUEST_IS_LARGE> Request;
typedef Message<REPLY_WORDS, REPLY_IS_LARGE> Reply;

// The last thread of the first block keeps the header and the time. It has no word of a message, so
// its load of the stop flag crosses the bus beside the others' loads.
__device__ inline bool is_keeper() { return blockIdx.x == 0 && threadIdx.x == THREADS - 1; }

// Polls until the request is whole, or the kernel is to leave at the tick `end`. A launch always
// serves a request that is there already, so no flood of calls to stop it can starve its stream.
__device__ inline bool receive(Header* header, Request& request, u32 ticket, u64 end, bool is_first) {
    bool is_missing = threadIdx.x < REQUEST_WORDS;
    while (true) {
        u64 word = 0;
        if (is_missing || is_keeper()) {
            word = acquire_from_host(is_missing ? request.words + threadIdx.x : &header->stop);
        }
        if (is_missing) {
            request.own = u32(word);
            is_missing = u32(word >> 32) != ticket;
        }
        const bool is_whole = !__syncthreads_or(is_missing);
        const bool is_due = __syncthreads_or(is_keeper() && (word != 0 || ticks() >= end));
        if (is_whole || is_due) {
            return is_whole && (is_first || !is_due);
        }
    }
}

// A release waits for a round trip over the bus. Where every word carries its own ticket there is
// nothing for it to order. It is needed after plain bytes have been written, or read.
__device__ inline void send(const Reply& reply, u32 ticket) {
    const u64 word = u64(ticket) << 32 | reply.own;
    constexpr bool IS_ORDERED = REQUEST_IS_LARGE || REPLY_IS_LARGE;
    if (IS_ORDERED) {
        before_release_to_host();
        __syncthreads();
    }
    if (IS_ORDERED && threadIdx.x == 0) {
        release_to_host(reply.words, word);
    } else if (threadIdx.x < REPLY_WORDS) {
        post_to_host(reply.words + threadIdx.x, word);
    }
}

// Whether the mailbox is one that this kernel can read.
__device__ inline bool check_in(Header* header) {
    const bool is_foreign = __syncthreads_or(
        threadIdx.x == 0 && (acquire_from_host(&header->magic) != MAGIC ||
                             acquire_from_host(&header->version) != ABI_VERSION));
    if (is_foreign && is_keeper()) {
        post_to_host(&header->kernel_version, ABI_VERSION);
        release_to_host(&header->status, REFUSED);
    }
    if (!is_foreign && threadIdx.x == 0) {
        post_to_host(&header->has_started[blockIdx.x], 1);
    }
    return !is_foreign;
}

// The first block talks to the host and moves the data. Its states are in place before a request
// comes, and are saved after the reply has left.
template <class Step>
__device__ inline void lead(const Step& step, Crew crew, Header* header, u32 slots, u64 idle, u64 lease) {
    __shared__ u32 first_ticket;
    if (is_keeper()) {
        first_ticket = u32(acquire_from_host(&header->served));
    }
    crew.meet();
    if (is_keeper()) {
        release_to_host(&header->status, ONLINE);
    }
    const u64 last_tick = is_keeper() ? ticks() + lease : 0;
    for (u32 ticket = first_ticket, is_first = true;; ticket++, is_first = false) {
        u64* const slot = reinterpret_cast<u64*>(header + 1) + u64(ticket & (slots - 1)) * SLOT_WORDS;
        const u64 idle_tick = is_keeper() ? ticks() + idle : 0;
        Request request = {slot, 0};
        const bool has_request =
            receive(header, request, ticket, idle_tick < last_tick ? idle_tick : last_tick, is_first);
        if (has_request) {
            if (is_keeper()) {
                post_to_host(&header->taken, u32(ticket + 1));
            }
            // It hands the first thread's acquire on to those that read the plain bytes. HIP's
            // `__syncthreads_or` is not sure to order more than shared memory.
            if (REQUEST_IS_LARGE) {
                __syncthreads();
            }
            if (is_first) {
                step.load_states();
            }
            step.feed(request);
        }
        if (crew.blocks > 1 && is_keeper()) {
            crew.meeting->has_request = has_request;
        }
        crew.meet();
        if (!has_request) {
            break;
        }
        step.run(crew);
        Reply reply = {slot + REPLY_START, 0};
        step.reply(reply);
        send(reply, ticket);
        if (is_keeper()) {
            post_to_host(&header->served, u32(ticket + 1));
        }
        step.save_states();
        __syncthreads();
        step.load_states();
    }
    if (is_keeper()) {
        release_to_host(&header->status, LEFT);
    }
}

template <class Step>
__device__ inline void follow(const Step& step, Crew crew) {
    crew.meet();
    for (crew.meet(); crew.meeting->has_request; crew.meet()) {
        step.run(crew);
    }
}
