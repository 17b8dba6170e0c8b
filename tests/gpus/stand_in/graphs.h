// Captures a stream's work as a graph, and replays it with the parameters that it was captured with.
#pragma once

#include "work.h"

struct Graph : Tracked<Graph> {
    using Tracked::Tracked;
    std::vector<Work> work;
};

struct Instance : Tracked<Instance> {
    using Tracked::Tracked;
    std::vector<Work> work;
};

template <class Kind>
Status destroy(const Device* device, Kind* handle) {
    delete checked(handle, device);
    return SUCCESS;
}

inline Status begin_capture(const Device* device, Stream* stream, int mode) {
    constexpr int THREAD_LOCAL = 1;
    require(mode == THREAD_LOCAL, "a capture would restrict other threads, or check nothing");
    require(!checked(stream, device)->captured && !is_capturing, "a capture has begun already");
    stream->captured.emplace();
    is_capturing = true;
    return SUCCESS;
}

inline Status end_capture(const Device* device, Stream* stream, Graph** graph) {
    require(checked(stream, device)->captured && is_capturing, "this thread began no capture");
    *graph = new Graph(device);
    (*graph)->work = *std::exchange(stream->captured, std::nullopt);
    is_capturing = false;
    return SUCCESS;
}

inline Status instantiate(const Device* device, Graph* graph, uint64_t flags, Instance** instance) {
    wait_for_device(device);
    require(flags == 0, "a graph uses what the stand-in lacks");
    *instance = new Instance(device);
    (*instance)->work = checked(graph, device)->work;
    return SUCCESS;
}

inline thread_local size_t graphs_launched;

inline Status queue_graph(const Device* device, Stream* stream, Instance* instance) {
    graphs_launched++;
    require(!checked(stream, device)->captured, "a graph is launched in a capture");
    checked(instance, device);
    stream->push([=]() -> const char* {
        for (const Work& work : checked(instance, device)->work) {
            if (const char* fault = work()) return fault;
        }
        return nullptr;
    });
    return SUCCESS;
}
