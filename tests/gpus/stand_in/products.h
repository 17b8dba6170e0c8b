// The product that both vendors' libraries compute, with matrices that are stored by columns.
#pragma once

#include "work.h"

// Values of `cudaDataType`.
enum Element { F32 = 0, F64 = 1, F16 = 2, BF16 = 14 };

struct Layout {
    Element element;
    int64_t rows, columns, leading;
    int32_t batch = 1;
    int64_t batch_stride = 0;

    size_t size() const { return element == F64 ? 8 : element == F32 ? 4 : 2; }

    size_t offset(int64_t matrix, int64_t row, int64_t column) const {
        return (matrix * batch_stride + column * leading + row) * size();
    }
};

struct Matrix {
    const void* start;
    Layout stored;
    bool transposed;

    int64_t rows() const { return transposed ? stored.columns : stored.rows; }
    int64_t columns() const { return transposed ? stored.rows : stored.columns; }

    char* at(int64_t matrix, int64_t row, int64_t column) const {
        if (transposed) std::swap(row, column);
        return static_cast<char*>(stand_in_follow(uintptr_t(start))) + stored.offset(matrix, row, column);
    }

    bool is_on(const Device* device) const {
        const size_t last = stored.offset(stored.batch - 1, stored.rows - 1, stored.columns - 1);
        return is_allocated(uintptr_t(at(0, 0, 0)), last + stored.size(), device, false);
    }
};

inline double read_element(Element element, const char* from) {
    if (element == F64) return *reinterpret_cast<const double*>(from);
    if (element == F32) return *reinterpret_cast<const float*>(from);
    if (element == F16) return *reinterpret_cast<const _Float16*>(from);
    return __builtin_bit_cast(float, uint32_t{*reinterpret_cast<const uint16_t*>(from)} << 16);
}

inline void write_element(Element element, char* to, double value) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, float(value));
    const uint16_t rounded = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    if (element == F64) *reinterpret_cast<double*>(to) = value;
    if (element == F32) *reinterpret_cast<float*>(to) = value;
    if (element == F16) *reinterpret_cast<_Float16*>(to) = float(value);
    if (element == BF16) *reinterpret_cast<uint16_t*>(to) = rounded;
}

inline void multiply(const Matrix& a, const Matrix& b, const Matrix& c, int64_t matrix) {
    const Element element = c.stored.element;
    for (int64_t column = 0; column < c.columns(); column++) {
        for (int64_t row = 0; row < c.rows(); row++) {
            double sum = 0;
            for (int64_t k = 0; k < a.columns(); k++) {
                sum += read_element(element, a.at(matrix, row, k)) *
                       read_element(element, b.at(matrix, k, column));
            }
            write_element(element, c.at(matrix, row, column), sum);
        }
    }
}

inline void queue_product(const Device* device, Stream* stream, Matrix a, Matrix b, Matrix c,
                          const void* alpha, const void* beta) {
    const Element scale = c.stored.element == F64 ? F64 : F32;
    auto factor = [&](const void* at) { return read_element(scale, static_cast<const char*>(at)); };
    require(factor(alpha) == 1 && factor(beta) == 0, "a product is scaled");
    require(a.rows() == c.rows() && a.columns() == b.rows() && b.columns() == c.columns(),
            "the shapes of a product disagree");
    for (const Layout& layout : {a.stored, b.stored, c.stored}) {
        require(layout.leading >= layout.rows, "a leading dimension is shorter than a column");
        require(layout.element == c.stored.element && layout.batch == c.stored.batch,
                "the types or the batches of a product disagree");
    }
    checked(stream, device)->push([=]() -> const char* {
        if (!a.is_on(device) || !b.is_on(device) || !c.is_on(device)) {
            return "a product reaches outside the device's allocations";
        }
        for (int64_t matrix = 0; matrix < c.stored.batch; matrix++) multiply(a, b, c, matrix);
        return nullptr;
    });
}
