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
