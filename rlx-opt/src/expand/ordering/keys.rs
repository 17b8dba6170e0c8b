//! Turns keys into unsigned numbers that are in the same order, and back.

use std::ops::{BitXor, Not};

use bytemuck::Pod;
use rlx_ir::Element;

use super::quicksort::Sortable;

pub trait Key: Element + Pod + Send + Sync {
    /// Of the same size.
    type Rank: Sortable + Pod + Not<Output = Self::Rank> + BitXor<Output = Self::Rank> + Default;
    /// A rank above a position.
    type Item: Sortable;

    /// The keys that stand for several: 0 for both zeros, and NaN for every NaN.
    const AMBIGUOUS: &[Self] = &[];

    /// Keys that a sort takes as equal have one rank.
    fn rank(self) -> Self::Rank;

    fn from_rank(rank: Self::Rank) -> Self;

    /// Whether `from_rank` may not give the same bits back.
    fn is_lost(self) -> bool {
        false
    }

    /// No two items are equal, so any sort of them is stable.
    fn item(rank: Self::Rank, position: u32) -> Self::Item;

    fn position(item: Self::Item) -> i32;
}

macro_rules! key {
    ($key:ty, $rank:ty, $item:ty, $($rest:item)*) => {
        impl Key for $key {
            type Rank = $rank;
            type Item = $item;

            $($rest)*

            fn item(rank: $rank, position: u32) -> $item {
                <$item>::from(rank) << <$rank>::BITS | <$item>::from(position)
            }

            fn position(item: $item) -> i32 {
                item as i32
            }
        }
    };
}

macro_rules! integer_key {
    ($key:ty, $rank:ty, $item:ty) => {
        key! {
            $key, $rank, $item,

            fn rank(self) -> $rank {
                (self ^ <$key>::MIN) as $rank
            }

            fn from_rank(rank: $rank) -> $key {
                rank as $key ^ <$key>::MIN
            }
        }
    };
}

macro_rules! float_key {
    ($key:ty, $rank:ty, $item:ty) => {
        key! {
            $key, $rank, $item,

            const AMBIGUOUS: &[$key] = &[0.0, <$key>::NAN];

            // A negative number's bits are all flipped, and a positive one's sign. Adding 0 makes -0 into 0.
            fn rank(self) -> $rank {
                let (bits, top) = ((self + 0.0).to_bits(), <$rank>::BITS - 1);
                let rank = bits ^ ((bits >> top).wrapping_neg() | 1 << top);
                rank | <$rank>::from(self.is_nan()).wrapping_neg()
            }

            fn from_rank(rank: $rank) -> $key {
                let top = <$rank>::BITS - 1;
                <$key>::from_bits(rank ^ ((rank >> top).wrapping_sub(1) | 1 << top))
            }

            fn is_lost(self) -> bool {
                self.is_nan() | (self.to_bits() == 1 << (<$rank>::BITS - 1))
            }
        }
    };
}

integer_key!(i32, u32, u64);
integer_key!(u32, u32, u64);
integer_key!(i64, u64, u128);
integer_key!(u64, u64, u128);
float_key!(f32, u32, u64);
float_key!(f64, u64, u128);
