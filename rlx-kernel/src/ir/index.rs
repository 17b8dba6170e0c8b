//! Positions in an array, as sums that later passes can take apart.

use super::Val;

/// `offset + value * stride + ...`, in elements. The values are scalars of the index type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Index {
    /// Each value with its stride. The values ascend, and no stride is 0.
    pub terms: Vec<(Val, i64)>,
    /// The constant part.
    pub offset: i64,
}

impl Index {
    /// A fixed position.
    pub fn constant(offset: i64) -> Index {
        Index { terms: Vec::new(), offset }
    }

    /// `self + other * factor`
    #[must_use]
    pub fn plus(mut self, other: &Index, factor: i64) -> Index {
        self.offset += other.offset * factor;
        for &(value, stride) in &other.terms {
            match self.terms.binary_search_by_key(&value, |term| term.0) {
                Ok(position) => self.terms[position].1 += stride * factor,
                Err(position) => self.terms.insert(position, (value, stride * factor)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

impl From<Val> for Index {
    fn from(value: Val) -> Index {
        Index { terms: vec![(value, 1)], offset: 0 }
    }
}
