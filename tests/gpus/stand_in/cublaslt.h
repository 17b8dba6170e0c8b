// The functions of cuBLASLt that the backend calls.
#pragma once

#include "cuda.h"
#include "products.h"

struct LtHandle : Tracked<LtHandle> {
    using Tracked::Tracked;
};

struct Operation {
    int compute, scale;
    int32_t transposes_a = 0, transposes_b = 0;
};

// An algorithm is only the preference that it was chosen for.
struct Preference {
    uint64_t workspace_bytes = 0;
    uint32_t reduction_schemes = 7;
    uint32_t alignments[4] = {256, 256, 256, 256};
};

struct Heuristic {
    union {
        Preference chosen_for;
        uint64_t algorithm[8];
    };
    size_t workspace_bytes;
    int state;
};

template <class Field>
int set_field(Field* field, const void* value, size_t bytes) {
    require(bytes == sizeof(Field), "an attribute has the wrong size");
    memcpy(field, value, bytes);
    return 0;
}

template <class Object>
int destroy(Object* object) {
    delete object;
    return 0;
}

extern "C" {
const char* cublasLtGetStatusString(int) { return "failed"; }

int cublasLtCreate(LtHandle** handle) {
    DRIVER_CALL;
    *handle = new LtHandle(context());
    return 0;
}

int cublasLtDestroy(LtHandle* handle) {
    DRIVER_CALL;
    return destroy(checked(handle, context()));
}

int cublasLtMatmulDescCreate(Operation** operation, int compute, int scale) {
    *operation = new Operation{compute, scale};
    return 0;
}

int cublasLtMatmulDescSetAttribute(Operation* operation, int field, const void* value, size_t bytes) {
    require(field == 3 || field == 4, "an unknown attribute");
    return set_field(field == 3 ? &operation->transposes_a : &operation->transposes_b, value, bytes);
}

int cublasLtMatrixLayoutCreate(Layout** layout, Element element, uint64_t rows, uint64_t columns,
                               int64_t leading) {
    *layout = new Layout{element, int64_t(rows), int64_t(columns), leading};
    return 0;
}

int cublasLtMatrixLayoutSetAttribute(Layout* layout, int field, const void* value, size_t bytes) {
    if (field == 5) return set_field(&layout->batch, value, bytes);
    require(field == 6, "an unknown attribute");
    return set_field(&layout->batch_stride, value, bytes);
}

int cublasLtMatmulPreferenceCreate(Preference** preference) {
    *preference = new Preference;
    return 0;
}

int cublasLtMatmulPreferenceSetAttribute(Preference* preference, int field, const void* value,
                                         size_t bytes) {
    if (field == 1) return set_field(&preference->workspace_bytes, value, bytes);
    if (field == 3) return set_field(&preference->reduction_schemes, value, bytes);
    require(field >= 5 && field <= 8, "an unknown attribute");
    return set_field(&preference->alignments[field - 5], value, bytes);
}

int cublasLtMatmulDescDestroy(Operation* operation) { return destroy(operation); }
int cublasLtMatrixLayoutDestroy(Layout* layout) { return destroy(layout); }
int cublasLtMatmulPreferenceDestroy(Preference* preference) { return destroy(preference); }

int cublasLtMatmulAlgoGetHeuristic(LtHandle* handle, Operation*, Layout*, Layout*, Layout*, Layout*,
                                   Preference* preference, int, Heuristic* results, int* count) {
    DRIVER_CALL;
    checked(handle, context());
    *results = {{*preference}, preference->workspace_bytes, 0};
    *count = 1;
    return 0;
}

int cublasLtMatmul(LtHandle* handle, Operation* operation, const void* alpha, const void* a,
                   Layout* a_layout, const void* b, Layout* b_layout, const void* beta,
                   const void* c, Layout* c_layout, void* d, Layout* d_layout,
                   const Preference* algorithm, uint64_t workspace, size_t workspace_bytes,
                   Stream* stream) {
    DRIVER_CALL;
    constexpr int COMPUTE_32F = 68, COMPUTE_64F = 70, REDUCE_IN_COMPUTE_TYPE = 2;
    const Device* device = checked(handle, context())->device;
    const bool is_double = d_layout->element == F64;
    require(operation->compute == (is_double ? COMPUTE_64F : COMPUTE_32F) &&
                operation->scale == (is_double ? F64 : F32) &&
                algorithm->reduction_schemes == REDUCE_IN_COMPUTE_TYPE,
            "a product may lose precision");
    require(c == d && c_layout == d_layout, "a product has an addend");
    require(workspace_bytes >= algorithm->workspace_bytes &&
                is_allocated(workspace ^ DEVICE_TAG, workspace_bytes, device, false),
            "the workspace is too small");
    const void* starts[] = {a, b, c, d};
    for (int matrix = 0; matrix < 4; matrix++) {
        require(uintptr_t(starts[matrix]) % algorithm->alignments[matrix] == 0,
                "a matrix has less alignment than was promised");
    }
    queue_product(device, stream, {a, *a_layout, operation->transposes_a == 1},
                  {b, *b_layout, operation->transposes_b == 1}, {d, *d_layout, false}, alpha, beta);
    return 0;
}
}
