// The functions that every printed kernel may call.
//
// WGSL lets a driver assume that there is no NaN or infinity, ignore the sign of zero and flush
// subnormals. Whatever can be done on the bits is done there, where it can assume nothing.

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;

// A float that no compiler can see into, so it neither rejects a NaN nor folds `x * 0` or `x - x`.
fn opaque(bits: u32) -> f32 {
    return bitcast<f32>(bits + launch.zero);
}

fn magnitude(x: f32) -> u32 {
    return bitcast<u32>(x) & ~SIGN;
}

fn is_nan(x: f32) -> bool {
    return magnitude(x) > INFINITY;
}

fn ordered(a: f32, b: f32) -> bool {
    return max(magnitude(a), magnitude(b)) <= INFINITY;
}

// An integer that sorts as the float does, unless that is NaN. Both zeros give 0.
fn rank(x: f32) -> i32 {
    let size = i32(magnitude(x));
    return select(size, -size, bitcast<i32>(x) < 0);
}

fn below(a: f32, b: f32) -> bool {
    return ordered(a, b) & (rank(a) < rank(b));
}

fn pick(condition: bool, if_true: f32, if_false: f32) -> f32 {
    return bitcast<f32>(select(bitcast<u32>(if_false), bitcast<u32>(if_true), condition));
}

// `x / 2^count` to nearest, ties to even.
fn shift_rounding(x: u32, count: u32) -> u32 {
    return (x + (1u << (count - 1u)) - 1u + ((x >> count) & 1u)) >> count;
}

fn encode_f16(x: f32) -> u32 {
    let size = magnitude(x);
    var half: u32;
    if size > INFINITY {
        half = 0x7e00u | ((size >> 13u) & 0x3ffu);
    } else if size >= 0x38800000u {
        // At least 2^-14, the least normal f16. The exponent's bias falls by 112.
        half = min(shift_rounding(size - (112u << 23u), 13u), 0x7c00u);
    } else {
        // In units of 2^-24. A shift of 25 or more leaves 0.
        half = shift_rounding((size & 0x7fffffu) | 0x800000u, min(126u - (size >> 23u), 25u));
    }
    return ((bitcast<u32>(x) & SIGN) >> 16u) | half;
}

fn decode_f16(bits: u32) -> f32 {
    let half = bits & 0x7fffu;
    let normal = (half << 13u) + (112u << 23u);
    let finite = select(normal, bitcast<u32>(f32(half) * 0x1p-24f), half < 0x400u);
    let size = select(finite, normal | INFINITY, half >= 0x7c00u);
    return bitcast<f32>(((bits << 16u) & SIGN) | size);
}

fn encode_bf16(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select(shift_rounding(bits, 16u), (bits >> 16u) | 0x40u, is_nan(x));
}

fn decode_bf16(bits: u32) -> f32 {
    return bitcast<f32>(bits << 16u);
}
