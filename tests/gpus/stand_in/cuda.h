// The functions of NVIDIA's driver that the backend calls.
#pragma once

#include "graphs.h"

inline Devices& cuda_devices = *new Devices{{
    {"Stand-in", "sm_90", 32, false, false},
    {"Stand-in, descending", "sm_80", 32, true, false},
    {"Stand-in, ignoring waits", "sm_90", 32, false, true},
    {"Stand-in, too old", "sm_50", 32, false, false},
}};

inline bool has_started;
// A context is the address of its device.
inline std::map<const Device*, int> retained;
inline thread_local std::vector<const Device*> context_stack;

inline const Device* context() {
    require(!context_stack.empty(), "the thread has no context");
    return context_stack.back();
}

extern "C" {
int cuGetErrorString(int, const char** text) {
    *text = last_problem.c_str();
    return SUCCESS;
}

int cuDriverGetVersion(int* version) {
    *version = cuda_version();
    return SUCCESS;
}

int cuInit(unsigned flags) {
    DRIVER_CALL;
    has_started = flags == 0;
    return getenv("STAND_IN_NO_DEVICE") ? fail(Status(100), "no device") : SUCCESS;
}

int cuDeviceGetCount(int* count) {
    DRIVER_CALL;
    require(has_started, "cuInit has not been called");
    *count = cuda_devices.count();
    return SUCCESS;
}

int cuDeviceGet(int* device, int number) {
    DRIVER_CALL;
    *device = number;
    return unsigned(number) < cuda_devices.count() ? SUCCESS : INVALID_DEVICE;
}

int cuDeviceGetName(char* name, int room, int device) {
    DRIVER_CALL;
    snprintf(name, room, "%s", cuda_devices.all[device].name);
    return SUCCESS;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
    DRIVER_CALL;
    constexpr int MULTIPROCESSORS = 16, TIME_LIMIT = 17, CAN_MAP = 19, MAJOR = 75, MINOR = 76,
                  MOST_SHARED = 97;
    // An older card that drives a display. It can be planned for, but loads no module.
    const bool is_desktop = getenv("STAND_IN_DESKTOP");
    const int capability = is_desktop ? 75 : atoi(cuda_devices.all[device].architecture + strlen("sm_"));
    const std::map<int, int> values = {
        {MULTIPROCESSORS, cuda_devices.all[device].cores}, {CAN_MAP, 1}, {TIME_LIMIT, is_desktop},
        {MAJOR, capability / 10}, {MINOR, capability % 10}, {MOST_SHARED, LARGEST_SHARED}};
    require(values.count(attribute), "an unknown attribute");
    *value = values.at(attribute);
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(const Device** context, int device) {
    DRIVER_CALL;
    retained[*context = &cuda_devices.all[device]]++;
    return SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    DRIVER_CALL;
    require(retained[&cuda_devices.all[device]]-- > 0, "a context is released too often");
    return SUCCESS;
}

int cuCtxPushCurrent_v2(const Device* context) {
    DRIVER_CALL;
    require(retained[context] > 0, "a context is not retained");
    context_stack.push_back(context);
    return SUCCESS;
}

int cuCtxPopCurrent_v2(const Device** popped) {
    DRIVER_CALL;
    *popped = context();
    context_stack.pop_back();
    return SUCCESS;
}

int cuMemAlloc_v2(uint64_t* pointer, size_t bytes) {
    DRIVER_CALL;
    return allocate(context(), bytes, false, pointer);
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
    DRIVER_CALL;
    return memory_info(context(), free, total);
}

int cuMemFree_v2(uint64_t pointer) {
    DRIVER_CALL;
    return release(context(), pointer, false);
}

int cuMemHostAlloc(uint64_t* pointer, size_t bytes, unsigned flags) {
    DRIVER_CALL;
    require((flags & 4) == 0, "pinned memory is write-combined");
    return allocate(context(), bytes, true, pointer, flags & 2);
}

int cuMemHostGetDevicePointer_v2(uint64_t* mapped, uint64_t pointer, unsigned) {
    DRIVER_CALL;
    return map_pinned(context(), pointer, mapped);
}

int cuMemFreeHost(uint64_t pointer) {
    DRIVER_CALL;
    return release(context(), pointer, true);
}

int cuStreamCreate(Stream** stream, unsigned flags) {
    DRIVER_CALL;
    return create_stream(context(), flags, 0, stream);
}

int cuStreamCreateWithPriority(Stream** stream, unsigned flags, int priority) {
    DRIVER_CALL;
    return create_stream(context(), flags, priority, stream);
}

int cuStreamQuery(Stream* stream) {
    DRIVER_CALL;
    return query_stream(context(), stream);
}

int cuStreamDestroy_v2(Stream* stream) {
    DRIVER_CALL;
    return destroy_stream(context(), stream);
}

int cuEventCreate(Event** event, unsigned flags) {
    DRIVER_CALL;
    return create_event(context(), flags, event);
}

int cuEventDestroy_v2(Event* event) {
    DRIVER_CALL;
    return destroy(context(), event);
}

int cuEventRecord(Event* event, Stream* stream) {
    DRIVER_CALL;
    return record_event(context(), event, stream);
}

int cuEventQuery(Event* event) {
    DRIVER_CALL;
    return query_event(context(), event);
}

int cuStreamBeginCapture_v2(Stream* stream, int mode) {
    DRIVER_CALL;
    return begin_capture(context(), stream, mode);
}

int cuStreamEndCapture(Stream* stream, Graph** graph) {
    DRIVER_CALL;
    return end_capture(context(), stream, graph);
}

int cuGraphInstantiateWithFlags(Instance** instance, Graph* graph, uint64_t flags) {
    DRIVER_CALL;
    return instantiate(context(), graph, flags, instance);
}

int cuGraphDestroy(Graph* graph) {
    DRIVER_CALL;
    return destroy(context(), graph);
}

int cuGraphLaunch(Instance* instance, Stream* stream) {
    DRIVER_CALL;
    return queue_graph(context(), stream, instance);
}

int cuGraphExecDestroy(Instance* instance) {
    DRIVER_CALL;
    return destroy(context(), instance);
}

int cuMemsetD32Async(uint64_t at, unsigned value, size_t words, Stream* stream) {
    DRIVER_CALL;
    return queue_fill(context(), stream, at, value, words);
}

int cuMemcpyHtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, Stream* stream) {
    DRIVER_CALL;
    return queue_copy(context(), stream, {to, false}, {from, true}, bytes);
}

int cuMemcpyDtoHAsync_v2(uint64_t to, uint64_t from, size_t bytes, Stream* stream) {
    DRIVER_CALL;
    return queue_copy(context(), stream, {to, true}, {from, false}, bytes);
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, Stream* stream) {
    DRIVER_CALL;
    return queue_copy(context(), stream, {to, false}, {from, false}, bytes);
}

int cuModuleLoadData(Module** module, const void* image) {
    DRIVER_CALL;
    return load_module(context(), image, module);
}

int cuModuleUnload(Module* module) {
    DRIVER_CALL;
    return unload_module(context(), module);
}

int cuModuleGetFunction(Function** function, Module* module, const char* name) {
    DRIVER_CALL;
    return find_function(context(), module, name, function);
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
    DRIVER_CALL;
    constexpr int MOST_DYNAMIC_SHARED = 8;
    require(attribute == MOST_DYNAMIC_SHARED, "an unknown attribute");
    if (unsigned(value) > LARGEST_SHARED) return fail(INVALID_VALUE, "too much shared memory");
    checked(function, context())->most_shared_bytes = value;
    return SUCCESS;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function* function, int threads,
                                                size_t shared_bytes) {
    DRIVER_CALL;
    return occupancy(context(), function, threads, shared_bytes, blocks);
}

int cuLaunchKernel(Function* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                   Stream* stream, void** parameters, void** extra) {
    DRIVER_CALL;
    require(blocks_y * blocks_z * threads_y * threads_z == 1 && !parameters,
            "a launch uses what the stand-in lacks");
    return queue_launch(context(), stream, function, blocks, threads, shared_bytes, extra, 0);
}
}
