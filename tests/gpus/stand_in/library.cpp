// The stand-in driver: one shared library that takes the place of each of both vendors' libraries.
//
// It runs the source that the backends generate, and checks every handle and range. It proves
// logic, and says nothing about speed. These variables of the environment change what it does:
//
//   STAND_IN_TRACE         prints the name of each call
//   STAND_IN_CUDA_VERSION  the version that it reports, in the vendor's own encoding
//   STAND_IN_HIP_VERSION   the same
//   STAND_IN_NO_DEVICE     makes it find no device

#include "cublaslt.h"
#include "hip.h"

// For tests in the same process. Each concerns the calling thread alone.
extern "C" {
void stand_in_cause(Mishap wanted) { mishap = wanted; }
size_t stand_in_graphs_launched() { return graphs_launched; }
}

// Likewise, for a device that a test has added for itself.
extern "C" {
int stand_in_add_device(bool is_hip, int like, int cores, const Device** device) {
    DRIVER_CALL;
    Devices& devices = is_hip ? hip_devices : cuda_devices;
    const int number = devices.add(like, cores);
    *device = &devices.all[number];
    return number;
}

void stand_in_trouble(const Device* device, Trouble trouble) { activity_of(device).trouble = trouble; }

// Waits for the kernels that are running, as another library would, and holds up no other call.
void stand_in_wait_for_device(const Device* device) {
    const Activity& activity = activity_of(device);
    const size_t launches = activity.launches;
    await([&] { return activity.blocks == 0 || activity.launches > launches; });
}

struct Census {
    size_t launches, blocks, most_blocks, allocations;
    bool has_ignored_a_stop;
};

Census stand_in_census(const Device* device) {
    DRIVER_CALL;
    const Activity& activity = activity_of(device);
    auto is_own = [&](const auto& entry) { return entry.second.device == device; };
    const size_t live = std::count_if(allocations.begin(), allocations.end(), is_own);
    return {activity.launches, activity.blocks, activity.most_blocks, live, activity.has_ignored_a_stop};
}
}
