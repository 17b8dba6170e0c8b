// Modules, streams, and the work that streams hold back until they are waited for.
//
// Memory and modules are checked when the work runs, so releasing one too early is a fault.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "compiler.h"

// A live object of the driver's, which belongs to one device.
template <class Kind>
struct Tracked {
    static inline std::set<const Tracked*> live;
    const Device* device;

    explicit Tracked(const Device* device) : device(device) { live.insert(this); }
    Tracked(const Tracked&) = delete;
    ~Tracked() { live.erase(this); }
};

template <class Kind>
Kind* checked(Kind* handle, const Device* device) {
    require(Kind::live.count(handle), "a handle is not live");
    require(handle->device == device, "a handle is not of the thread's device");
    return handle;
}

struct Function : Tracked<Function> {
    using Tracked::Tracked;
    StandInEntry entry;
    struct Module* module;
    std::string name;
    // Both vendors may load a function when it is first launched.
    bool has_been_launched = false;
    // What a launch may bring. CUDA allows more only after it has been asked.
    unsigned most_shared_bytes = device->architecture[0] == 's' ? 48 << 10 : 64 << 10;
};

struct Module : Tracked<Module> {
    using Tracked::Tracked;
    std::string image;
    // Copies of the image: one, or one for each block of a resident kernel.
    std::vector<void*> libraries;
    std::map<std::string, Function> functions;
};

// It gives what went wrong, if anything did.
using Work = std::function<const char*()>;

struct Stream : Tracked<Stream> {
    using Tracked::Tracked;
    std::deque<Work> queue;
    // How many items have left the queue.
    size_t finished = 0;
    // The first fault, which every later wait reports too.
    const char* fault = nullptr;
    // Takes the place of the queue during a capture.
    std::optional<std::vector<Work>> captured;
    // Whether its launches start at once and run beside the host, and the last of those.
    bool is_urgent = false;
    std::unique_ptr<ResidentLaunch> resident;

    void push(Work work) { captured ? captured->push_back(work) : queue.push_back(work); }
};

struct Event : Tracked<Event> {
    using Tracked::Tracked;
    Stream* stream = nullptr;
    // How many of the stream's items come before it.
    size_t position;
    bool has_been_asked;
};

inline void* load_copy(const std::string& image) {
    const TemporaryFolder folder;
    const std::string path = folder.path + "/module.so";
    std::ofstream(path, std::ios::binary) << image;
    return dlopen(path.c_str(), RTLD_NOW);
}

inline std::optional<StandInEntry> entry_in(void* library, const std::string& name) {
    void* describe = dlsym(library, ("entry_" + name).c_str());
    return describe ? std::optional(reinterpret_cast<StandInEntry (*)()>(describe)()) : std::nullopt;
}

inline Status load_module(const Device* device, const void* image, Module** module) {
    wait_for_device(device);
    ImageHeader header;
    memcpy(&header, image, sizeof header);
    if (strcmp(header.architecture, device->architecture) != 0) {
        return fail(INVALID_IMAGE, "the image is for another architecture");
    }
    const std::string library(static_cast<const char*>(image) + sizeof header, header.bytes);
    void* loaded = load_copy(library);
    if (!loaded) return fail(INVALID_IMAGE, dlerror());
    *module = new Module(device);
    (*module)->image = library;
    (*module)->libraries = {loaded};
    return SUCCESS;
}

inline Status unload_module(const Device* device, Module* module) {
    wait_for_device(device);
    for (void* library : checked(module, device)->libraries) dlclose(library);
    delete module;
    return SUCCESS;
}

inline Status find_function(const Device* device, Module* module, std::string name, Function** found) {
    wait_for_device(device);
    const auto entry = entry_in(checked(module, device)->libraries[0], name);
    if (!entry) return fail(NOT_FOUND, "the module has no " + name);
    *found = &module->functions.try_emplace(name, device).first->second;
    (*found)->entry = *entry;
    (*found)->module = module;
    (*found)->name = name;
    return SUCCESS;
}

// A core holds one block.
inline Status occupancy(const Device* device, Function* function, unsigned threads, size_t shared_bytes,
                        int* blocks) {
    *blocks = threads <= LARGEST_BLOCK && shared_bytes <= checked(function, device)->most_shared_bytes;
    return SUCCESS;
}

inline Status create_stream(const Device* device, unsigned flags, int priority, Stream** stream) {
    require(flags == 1, "a stream would wait for the default stream");
    *stream = new Stream(device);
    (*stream)->is_urgent = priority < 0;
    return SUCCESS;
}

// Runs the work that a stream has held back, up to a position.
inline void catch_up(Stream* stream, size_t position) {
    for (; stream->finished < position; stream->finished++) {
        if (!stream->fault) stream->fault = stream->queue.front()();
        stream->queue.pop_front();
    }
}

inline Status query_stream(const Device* device, Stream* stream) {
    require(checked(stream, device)->is_urgent, "an ordinary stream is asked about");
    if (stream->resident && stream->resident->unfinished > 0) return fail(NOT_READY, "not ready");
    if (stream->resident && !stream->fault) stream->fault = stream->resident->fault;
    catch_up(stream, stream->finished + stream->queue.size());
    return stream->fault ? fail(FAULT, stream->fault) : SUCCESS;
}

inline Status launch_resident(Stream* stream, Function* function, unsigned blocks, unsigned threads,
                              unsigned shared_bytes, const std::vector<unsigned long long>& parameters) {
    const Device* device = stream->device;
    // The last launch has left already, so this is short.
    while (query_stream(device, stream) == NOT_READY) nap();
    if (stream->fault) return fail(FAULT, stream->fault);
    Module* module = function->module;
    std::vector<StandInEntry> entries;
    for (unsigned block = 0; block < blocks; block++) {
        if (block == module->libraries.size()) module->libraries.push_back(load_copy(module->image));
        entries.push_back(*entry_in(module->libraries[block], function->name));
    }
    stream->resident = std::make_unique<ResidentLaunch>(device, entries, threads, shared_bytes, parameters);
    return SUCCESS;
}

inline Status destroy_stream(const Device* device, Stream* stream) {
    require(!checked(stream, device)->captured, "a stream is destroyed during its capture");
    const bool is_idle = stream->queue.empty() && !(stream->resident && stream->resident->unfinished);
    require(is_idle || device->ignores_waits, "a stream is destroyed with work in it");
    delete stream;
    return SUCCESS;
}

inline Status create_event(const Device* device, unsigned flags, Event** event) {
    require(flags == 2, "an event would keep time");
    *event = new Event(device);
    return SUCCESS;
}

// A null handle is the device's default stream, which other libraries use.
inline Stream* or_default(const Device* device, Stream* stream) {
    static std::map<const Device*, Stream*> defaults;
    if (!stream && !defaults.count(device)) defaults[device] = new Stream(device);
    return stream ? stream : defaults[device];
}

inline Status record_event(const Device* device, Event* event, Stream* stream) {
    stream = or_default(device, stream);
    require(!checked(stream, device)->captured, "an event is recorded in a capture");
    checked(event, device)->stream = stream;
    event->position = stream->finished + stream->queue.size();
    event->has_been_asked = false;
    return SUCCESS;
}

// What befalls the work that this thread waits for.
inline thread_local enum class Mishap { NONE, FAULT, HANG } mishap;

// The answer to the first question is always no. The second runs the work before the event.
inline Status query_event(const Device* device, Event* event) {
    forbid_in_capture();
    Stream* stream = checked(checked(event, device)->stream, device);
    if (device->ignores_waits) return SUCCESS;
    if (mishap == Mishap::FAULT) stream->fault = "a fault was asked for";
    const bool is_hung = mishap == Mishap::HANG;
    if (!std::exchange(event->has_been_asked, true) || is_hung) return fail(NOT_READY, "not ready");
    catch_up(stream, event->position);
    return stream->fault ? fail(FAULT, stream->fault) : SUCCESS;
}

inline Status queue_fill(const Device* device, Stream* stream, uint64_t at, unsigned value, size_t words) {
    require(at % 4 == 0, "a word is misaligned");
    checked(stream, device)->push([=]() -> const char* {
        if (!is_allocated(at ^ DEVICE_TAG, words * 4, device, false)) {
            return "a fill reaches outside the device's allocations";
        }
        std::fill_n(reinterpret_cast<unsigned*>(at ^ DEVICE_TAG), words, value);
        return nullptr;
    });
    return SUCCESS;
}

// One end of a copy. The host's end has to be pinned, or the copy would not be asynchronous.
struct End {
    uint64_t pointer;
    bool is_host;

    uintptr_t address() const { return is_host ? pointer : pointer ^ DEVICE_TAG; }
};

inline Status queue_copy(const Device* device, Stream* stream, End to, End from, size_t bytes) {
    checked(or_default(device, stream), device)->push([=]() -> const char* {
        for (End end : {to, from}) {
            if (!is_allocated(end.address(), bytes, device, end.is_host)) {
                return "a copy reaches outside the device's allocations and pinned memory";
            }
        }
        memcpy(reinterpret_cast<void*>(to.address()), reinterpret_cast<void*>(from.address()), bytes);
        return nullptr;
    });
    return SUCCESS;
}

// `extra` is a marker, the parameters, a marker, their size, and `end_marker`.
inline Status queue_launch(const Device* device, Stream* stream, Function* function, unsigned blocks,
                           unsigned threads, unsigned shared_bytes, void** extra,
                           uintptr_t end_marker) {
    const StandInEntry entry = checked(function, device)->entry;
    if (!std::exchange(function->has_been_launched, true)) wait_for_device(device);
    auto marker = [&](int position) { return reinterpret_cast<uintptr_t>(extra[position]); };
    require(marker(0) == 1 && marker(2) == 2 && marker(4) == end_marker, "wrong markers in `extra`");
    const size_t bytes = *static_cast<size_t*>(extra[3]);
    if (bytes != entry.parameter_count * 8 || bytes > 4096) {
        return fail(INVALID_VALUE, "the parameters have the wrong size");
    }
    if (blocks == 0 || threads == 0 || threads > LARGEST_BLOCK || uint64_t{blocks} * threads >> 32) {
        return fail(INVALID_VALUE, "the grid is empty or too large");
    }
    if (shared_bytes > function->most_shared_bytes) {
        return fail(INVALID_VALUE, "a launch brings too much shared memory");
    }
    const auto* words = static_cast<unsigned long long*>(extra[1]);
    const std::vector<unsigned long long> parameters(words, words + entry.parameter_count);
    if (checked(stream, device)->is_urgent) {
        return launch_resident(stream, function, blocks, threads, shared_bytes, parameters);
    }
    stream->push([=] {
        checked(function, device);
        return run_launch(device, entry, blocks, threads, shared_bytes, parameters.data());
    });
    return SUCCESS;
}
