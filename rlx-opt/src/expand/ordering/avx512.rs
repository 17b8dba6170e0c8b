//! A quicksort on vectors of 512 bits, which ends in a bitonic network on up to 16 registers.
//!
//! The network takes the items column by column: item `i` of `R` registers is lane `i / R` of register
//! `i % R`. So most of its exchanges are between whole registers, and need no shuffle.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

type Vector = __m512i;

const MOST_REGISTERS: usize = 16;
/// The vectors that a partition reads from one end before it looks which end has less room.
const BATCH: usize = 4;

/// `u32` or `u64`.
pub trait Lane: Copy + Ord + Send + Sync + Into<u64> {
    /// How many fill a vector.
    const LANES: usize = size_of::<Vector>() / size_of::<Self>();
    const IS_WIDE: bool = size_of::<Self>() == 8;
    const MAX: Self;
}

impl Lane for u32 {
    const MAX: u32 = u32::MAX;
}

impl Lane for u64 {
    const MAX: u64 = u64::MAX;
}

fn is_available() -> bool {
    is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("popcnt")
        && is_x86_feature_detected!("bmi2")
}

/// Sorts, unless the CPU lacks the instructions.
pub fn sort<T: Lane>(items: &mut [T]) -> Option<()> {
    // SAFETY: the CPU has the features.
    is_available().then(|| unsafe { quicksort(items, 2 * items.len().max(1).ilog2()) })
}

/// See [`Sortable::split`](super::quicksort::Sortable::split).
pub fn split<T: Lane>(items: &mut [T]) -> Option<usize> {
    // SAFETY: the CPU has the features.
    is_available().then(|| unsafe { partition::<T, false>(items, pivot(items)) })
}

/// After `depth` levels the pivots have been poor, and a sort with a better worst case takes over.
#[target_feature(enable = "avx512f,popcnt,bmi2")]
fn quicksort<T: Lane>(mut items: &mut [T], mut depth: u32) {
    while items.len() > MOST_REGISTERS * T::LANES {
        let Some(less) = depth.checked_sub(1) else { return items.sort_unstable() };
        depth = less;
        let pivot = pivot(items);
        let mut done = partition::<T, false>(items, pivot);
        if done == 0 {
            // The pivot is the least item, so all that equal it are in place once they are first.
            done = partition::<T, true>(items, pivot);
        } else {
            quicksort(&mut items[..done], depth);
        }
        items = &mut items[done..];
    }
    match items.len().div_ceil(T::LANES) {
        0 | 1 => sort_few::<T, 1>(items),
        2 => sort_few::<T, 2>(items),
        3 | 4 => sort_few::<T, 4>(items),
        5..=8 => sort_few::<T, 8>(items),
        _ => sort_few::<T, MOST_REGISTERS>(items),
    }
}

/// The median of a sample.
#[target_feature(enable = "avx512f,popcnt,bmi2")]
fn pivot<T: Lane>(items: &[T]) -> T {
    const SAMPLES: usize = 16;
    let step = items.len() / SAMPLES;
    let mut sample: [T; SAMPLES] = std::array::from_fn(|number| items[number * step + step / 2]);
    if T::IS_WIDE {
        sort_few::<T, 2>(&mut sample)
    } else {
        sort_few::<T, 1>(&mut sample)
    };
    sample[SAMPLES / 2]
}

/// Moves the items below the pivot to the front, with `OR_EQUAL` those equal to it too, and counts them.
///
/// A batch from each end is set aside first. Then each batch comes from the end with less room, so
/// that both ends have room for all of it.
#[target_feature(enable = "avx512f,popcnt,bmi2")]
fn partition<T: Lane, const OR_EQUAL: bool>(items: &mut [T], pivot: T) -> usize {
    let (pivot, len, batch) = (splat(pivot), items.len(), BATCH * T::LANES);
    let mut free = 0..len;
    let mut place = |items: &mut [T], vector: Vector, count: usize| {
        let all = first_lanes(count);
        let low =
            all & if OR_EQUAL { !below::<T>(pivot, vector) } else { below::<T>(vector, pivot) };
        let (start, lows) = (free.start, low.count_ones() as usize);
        free = start + lows..free.end - (count - lows);
        store(&mut items[start..free.start], compress::<T>(low, vector));
        store(&mut items[free.end..free.end + count - lows], compress::<T>(all & !low, vector));
        free.start
    };
    let ends = [load_all::<T, BATCH>(&items[..batch]), load_all(&items[len - batch..])];
    let (mut unread, mut front) = (batch..len - batch, 0);
    while unread.len() >= batch {
        // The room at the two ends adds up to two batches.
        let start = if unread.start - front <= batch { unread.start } else { unread.end - batch };
        unread =
            if start == unread.start { start + batch..unread.end } else { unread.start..start };
        for vector in load_all::<T, BATCH>(&items[start..start + batch]) {
            front = place(items, vector, T::LANES);
        }
    }
    for (number, vector) in load_all::<T, BATCH>(&items[unread.clone()]).into_iter().enumerate() {
        place(items, vector, unread.len().saturating_sub(number * T::LANES).min(T::LANES));
    }
    for vector in ends.into_iter().flatten() {
        front = place(items, vector, T::LANES);
    }
    front
}

/// Sorts what fits `R` registers.
#[target_feature(enable = "avx512f,popcnt,bmi2")]
fn sort_few<T: Lane, const R: usize>(items: &mut [T]) {
    let mut v = load_all::<T, R>(items);
    // Each merge compares an item with its mirror image in a block, and then at halving distances.
    exchange_registers::<T, R, 1>(&mut v);
    if R >= 4 {
        exchange_registers::<T, R, 3>(&mut v);
        merge_registers::<T, R, 1>(&mut v);
    }
    if R >= 8 {
        exchange_registers::<T, R, 7>(&mut v);
        merge_registers::<T, R, 2>(&mut v);
    }
    if R >= 16 {
        exchange_registers::<T, R, 15>(&mut v);
        merge_registers::<T, R, 4>(&mut v);
    }
    for level in 0..T::LANES.ilog2() {
        exchange_lanes::<T, R, true>(&mut v, (2 << level) - 1);
        for bit in (0..level).rev() {
            exchange_lanes::<T, R, false>(&mut v, 1 << bit);
        }
        merge_registers::<T, R, 8>(&mut v);
    }
    for _ in 0..R.ilog2() {
        let before = v;
        for (number, vector) in v.iter_mut().enumerate() {
            *vector = interleave::<T>(before[number / 2], before[number / 2 + R / 2], number % 2);
        }
    }
    for (number, vector) in v.into_iter().enumerate() {
        let start = items.len().min(number * T::LANES);
        store(&mut items[start..], vector);
    }
}

/// The exchanges at each power of two from `FROM` down.
#[target_feature(enable = "avx512f")]
#[inline]
fn merge_registers<T: Lane, const R: usize, const FROM: usize>(v: &mut [Vector; R]) {
    if FROM >= 8 {
        exchange_registers::<T, R, 8>(v);
    }
    if FROM >= 4 {
        exchange_registers::<T, R, 4>(v);
    }
    if FROM >= 2 {
        exchange_registers::<T, R, 2>(v);
    }
    exchange_registers::<T, R, 1>(v);
}

/// Orders each pair of registers whose numbers differ in the bits of `BITS`.
#[target_feature(enable = "avx512f")]
#[inline]
fn exchange_registers<T: Lane, const R: usize, const BITS: usize>(v: &mut [Vector; R]) {
    for low in 0..R {
        let high = low ^ BITS;
        if low < high && high < R {
            (v[low], v[high]) =
                (min::<T>(v[low], v[high]), max_where::<T>(v[low], !0, v[low], v[high]));
        }
    }
}

/// The same for lanes. With `MIRRORED`, the registers are paired from both ends too.
#[target_feature(enable = "avx512f")]
#[inline]
fn exchange_lanes<T: Lane, const R: usize, const MIRRORED: bool>(v: &mut [Vector; R], bits: usize) {
    const WITH_BIT: [u16; 4] = [0xaaaa, 0xcccc, 0xf0f0, 0xff00];
    let flipped = _mm512_set1_epi32((bits * size_of::<T>() / 4) as i32);
    let (partners, upper) = (_mm512_xor_si512(numbers(), flipped), WITH_BIT[bits.ilog2() as usize]);
    let exchange = |own: Vector, other: Vector| {
        let other = _mm512_permutexvar_epi32(partners, other);
        max_where::<T>(min::<T>(own, other), upper, own, other)
    };
    for low in 0..if MIRRORED { R.div_ceil(2) } else { R } {
        let high = if MIRRORED { R - 1 - low } else { low };
        (v[low], v[high]) = (exchange(v[low], v[high]), exchange(v[high], v[low]));
    }
}

/// The lanes of the first or the second `half` of two vectors, by turns.
#[target_feature(enable = "avx512f")]
#[inline]
fn interleave<T: Lane>(a: Vector, b: Vector, half: usize) -> Vector {
    let sources = match T::IS_WIDE {
        true => _mm512_setr_epi32(0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23),
        false => _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23),
    };
    _mm512_permutex2var_epi32(a, _mm512_add_epi32(sources, _mm512_set1_epi32(8 * half as i32)), b)
}

#[target_feature(enable = "avx512f")]
#[inline]
fn numbers() -> Vector {
    _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
}

#[target_feature(enable = "avx512f")]
#[inline]
fn splat<T: Lane>(item: T) -> Vector {
    if T::IS_WIDE {
        _mm512_set1_epi64(item.into() as i64)
    } else {
        _mm512_set1_epi32(item.into() as i32)
    }
}

#[target_feature(enable = "avx512f")]
#[inline]
fn min<T: Lane>(a: Vector, b: Vector) -> Vector {
    if T::IS_WIDE { _mm512_min_epu64(a, b) } else { _mm512_min_epu32(a, b) }
}

#[target_feature(enable = "avx512f")]
#[inline]
fn max_where<T: Lane>(others: Vector, mask: u16, a: Vector, b: Vector) -> Vector {
    if T::IS_WIDE {
        _mm512_mask_max_epu64(others, mask as u8, a, b)
    } else {
        _mm512_mask_max_epu32(others, mask, a, b)
    }
}

#[target_feature(enable = "avx512f")]
#[inline]
fn below<T: Lane>(a: Vector, b: Vector) -> u16 {
    if T::IS_WIDE { _mm512_cmplt_epu64_mask(a, b).into() } else { _mm512_cmplt_epu32_mask(a, b) }
}

/// Moves the chosen lanes to the front. Zen 4 is very slow to do that on the way to memory.
#[target_feature(enable = "avx512f")]
#[inline]
fn compress<T: Lane>(mask: u16, x: Vector) -> Vector {
    if T::IS_WIDE {
        _mm512_mask_compress_epi64(x, mask as u8, x)
    } else {
        _mm512_mask_compress_epi32(x, mask, x)
    }
}

fn first_lanes(count: usize) -> u16 {
    ((1u32 << count) - 1) as u16
}

/// The first items, and then the greatest number.
#[target_feature(enable = "avx512f,bmi2")]
#[inline]
fn load_all<T: Lane, const R: usize>(items: &[T]) -> [Vector; R] {
    let mut vectors = [splat(T::MAX); R];
    for (number, vector) in vectors.iter_mut().enumerate() {
        let own = &items[items.len().min(number * T::LANES)..];
        let mask = first_lanes(own.len().min(T::LANES));
        // SAFETY: the mask has only lanes that are within the slice.
        *vector = unsafe {
            match T::IS_WIDE {
                true => _mm512_mask_loadu_epi64(*vector, mask as u8, own.as_ptr().cast()),
                false => _mm512_mask_loadu_epi32(*vector, mask, own.as_ptr().cast()),
            }
        };
    }
    vectors
}

/// Stores as many of the first lanes as there is room for.
#[target_feature(enable = "avx512f,bmi2")]
#[inline]
fn store<T: Lane>(items: &mut [T], x: Vector) {
    let mask = first_lanes(items.len().min(T::LANES));
    // SAFETY: the mask has only lanes that are within the slice, and any bits are a `u32` or a `u64`.
    unsafe {
        match T::IS_WIDE {
            true => _mm512_mask_storeu_epi64(items.as_mut_ptr().cast(), mask as u8, x),
            false => _mm512_mask_storeu_epi32(items.as_mut_ptr().cast(), mask, x),
        }
    }
}
