// The functions of HIP and hipBLAS that the backend calls.
#pragma once

#include "graphs.h"
#include "products.h"

inline Devices& hip_devices = *new Devices{{
    {"Stand-in", "gfx90a:sramecc+:xnack-", 64, false, false},
    {"Stand-in, descending", "gfx90a:sramecc+:xnack-", 64, true, false},
    {"Stand-in, ignoring waits", "gfx90a:sramecc+:xnack-", 64, false, true},
    {"Stand-in, too new", "gfx9999", 32, false, false},
    {"Stand-in, 32 lanes", "gfx1100", 32, false, false},
    {"Stand-in, 32 lanes, descending", "gfx1100", 32, true, false},
}};

inline const Device* const FIRST_HIP_DEVICE = &hip_devices.all[0];
inline thread_local const Device* hip_device = FIRST_HIP_DEVICE;
inline thread_local int hip_number;

struct BlasHandle : Tracked<BlasHandle> {
    using Tracked::Tracked;
    Stream* stream = nullptr;
    bool allows_atomics = true;
};

inline Matrix hip_matrix(Element element, int operation, int rows, int columns, const void* start,
                         int leading, long long stride, int batch) {
    constexpr int AS_STORED = 111, TRANSPOSED = 112;
    require(operation == AS_STORED || operation == TRANSPOSED, "an unknown operation");
    if (operation == TRANSPOSED) std::swap(rows, columns);
    return {start, {element, rows, columns, leading, batch, stride}, operation == TRANSPOSED};
}

extern "C" {
const char* hipGetErrorString(int) { return last_problem.c_str(); }

int hipGetLastError() { return SUCCESS; }

int hipRuntimeGetVersion(int* version) {
    *version = hip_version();
    return SUCCESS;
}

int hipGetDeviceCount(int* count) {
    DRIVER_CALL;
    *count = hip_devices.count();
    return getenv("STAND_IN_NO_DEVICE") ? fail(Status(100), "no device") : SUCCESS;
}

// The size and the offsets are those of HIP 5's `hipDeviceProp_t`.
int hipGetDeviceProperties(char* properties, int device) {
    DRIVER_CALL;
    const int compute_units = hip_devices.all[device].cores;
    memset(properties, 0, 792);
    strcpy(properties, hip_devices.all[device].name);
    memcpy(properties + 336, &compute_units, sizeof compute_units);
    strcpy(properties + 396, hip_devices.all[device].architecture);
    return SUCCESS;
}

int hipDeviceGetAttribute(int* value, int attribute, int) {
    constexpr int WALL_CLOCK_RATE = 10017;
    require(attribute == WALL_CLOCK_RATE, "an unknown attribute");
    *value = 1000000 / HIP_TICK_NANOSECONDS;
    return SUCCESS;
}

int hipGetDevice(int* device) {
    *device = hip_number;
    return SUCCESS;
}

int hipSetDevice(int device) {
    DRIVER_CALL;
    if (unsigned(device) >= hip_devices.all.size()) return fail(INVALID_DEVICE, "no such device");
    hip_device = &hip_devices.all[hip_number = device];
    return SUCCESS;
}

int hipMalloc(uint64_t* pointer, size_t bytes) {
    DRIVER_CALL;
    return allocate(hip_device, bytes, false, pointer);
}

int hipMemGetInfo(size_t* free, size_t* total) {
    DRIVER_CALL;
    return memory_info(hip_device, free, total);
}

int hipFree(uint64_t pointer) {
    DRIVER_CALL;
    return release(hip_device, pointer, false);
}

int hipHostMalloc(uint64_t* pointer, size_t bytes, unsigned flags) {
    DRIVER_CALL;
    require((flags & 4) == 0, "pinned memory is write-combined");
    constexpr unsigned MAPPED_AND_COHERENT = 0x40000002;
    return allocate(hip_device, bytes, true, pointer, flags == MAPPED_AND_COHERENT);
}

int hipHostGetDevicePointer(uint64_t* mapped, uint64_t pointer, unsigned) {
    DRIVER_CALL;
    return map_pinned(hip_device, pointer, mapped);
}

int hipHostFree(uint64_t pointer) {
    DRIVER_CALL;
    return release(hip_device, pointer, true);
}

int hipStreamCreateWithFlags(Stream** stream, unsigned flags) {
    DRIVER_CALL;
    return create_stream(hip_device, flags, 0, stream);
}

int hipStreamCreateWithPriority(Stream** stream, unsigned flags, int priority) {
    DRIVER_CALL;
    return create_stream(hip_device, flags, priority, stream);
}

int hipStreamQuery(Stream* stream) {
    DRIVER_CALL;
    return query_stream(hip_device, stream);
}

int hipStreamDestroy(Stream* stream) {
    DRIVER_CALL;
    return destroy_stream(hip_device, stream);
}

int hipEventCreateWithFlags(Event** event, unsigned flags) {
    DRIVER_CALL;
    return create_event(hip_device, flags, event);
}

int hipEventDestroy(Event* event) {
    DRIVER_CALL;
    return destroy(hip_device, event);
}

int hipEventRecord(Event* event, Stream* stream) {
    DRIVER_CALL;
    return record_event(hip_device, event, stream);
}

int hipEventQuery(Event* event) {
    DRIVER_CALL;
    return query_event(hip_device, event);
}

int hipStreamBeginCapture(Stream* stream, int mode) {
    DRIVER_CALL;
    return begin_capture(hip_device, stream, mode);
}

int hipStreamEndCapture(Stream* stream, Graph** graph) {
    DRIVER_CALL;
    return end_capture(hip_device, stream, graph);
}

int hipGraphInstantiateWithFlags(Instance** instance, Graph* graph, uint64_t flags) {
    DRIVER_CALL;
    return instantiate(hip_device, graph, flags, instance);
}

int hipGraphDestroy(Graph* graph) {
    DRIVER_CALL;
    return destroy(hip_device, graph);
}

int hipGraphLaunch(Instance* instance, Stream* stream) {
    DRIVER_CALL;
    return queue_graph(hip_device, stream, instance);
}

int hipGraphExecDestroy(Instance* instance) {
    DRIVER_CALL;
    return destroy(hip_device, instance);
}

int hipMemsetD32Async(uint64_t at, unsigned value, size_t words, Stream* stream) {
    DRIVER_CALL;
    return queue_fill(hip_device, stream, at, value, words);
}

int hipMemcpyAsync(uint64_t to, uint64_t from, size_t bytes, int kind, Stream* stream) {
    DRIVER_CALL;
    constexpr int HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2, DEVICE_TO_DEVICE = 3;
    require(kind >= HOST_TO_DEVICE && kind <= DEVICE_TO_DEVICE, "an unknown kind of copy");
    const End target = {to, kind == DEVICE_TO_HOST}, source = {from, kind == HOST_TO_DEVICE};
    return queue_copy(hip_device, stream, target, source, bytes);
}

int hipModuleLoadData(Module** module, const void* image) {
    DRIVER_CALL;
    return load_module(hip_device, image, module);
}

int hipModuleUnload(Module* module) {
    DRIVER_CALL;
    return unload_module(hip_device, module);
}

int hipModuleGetFunction(Function** function, Module* module, const char* name) {
    DRIVER_CALL;
    return find_function(hip_device, module, name, function);
}

int hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function* function, int threads,
                                                       size_t shared_bytes) {
    DRIVER_CALL;
    return occupancy(hip_device, function, threads, shared_bytes, blocks);
}

int hipModuleLaunchKernel(Function* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                          unsigned threads, unsigned threads_y, unsigned threads_z,
                          unsigned shared_bytes, Stream* stream, void** parameters, void** extra) {
    DRIVER_CALL;
    require(blocks_y * blocks_z * threads_y * threads_z == 1 && !parameters,
            "a launch uses what the stand-in lacks");
    return queue_launch(hip_device, stream, function, blocks, threads, shared_bytes, extra, 3);
}

int hipblasCreate(BlasHandle** handle) {
    DRIVER_CALL;
    wait_for_device(hip_device);
    *handle = new BlasHandle(hip_device);
    return 0;
}

int hipblasDestroy(BlasHandle* handle) {
    DRIVER_CALL;
    wait_for_device(hip_device);
    delete checked(handle, hip_device);
    return 0;
}

int hipblasSetStream(BlasHandle* handle, Stream* stream) {
    DRIVER_CALL;
    checked(handle, hip_device)->stream = stream;
    return 0;
}

int hipblasSetAtomicsMode(BlasHandle* handle, int mode) {
    DRIVER_CALL;
    checked(handle, hip_device)->allows_atomics = mode != 0;
    return 0;
}

#define HIP_GEMM(name, element)                                                                     \
    int name(BlasHandle* handle, int a_operation, int b_operation, int m, int n, int k,             \
             const void* alpha, const void* a, int a_leading, long long a_stride, const void* b,    \
             int b_leading, long long b_stride, const void* beta, void* c, int c_leading,           \
             long long c_stride, int batch) {                                                       \
        DRIVER_CALL;                                                                                \
        require(!checked(handle, hip_device)->allows_atomics, "a product may differ between runs"); \
        queue_product(hip_device, handle->stream,                                                   \
                      hip_matrix(element, a_operation, m, k, a, a_leading, a_stride, batch),        \
                      hip_matrix(element, b_operation, k, n, b, b_leading, b_stride, batch),        \
                      {c, {element, m, n, c_leading, batch, c_stride}, false}, alpha, beta);        \
        return 0;                                                                                   \
    }
HIP_GEMM(hipblasSgemmStridedBatched, F32)
HIP_GEMM(hipblasDgemmStridedBatched, F64)
}
