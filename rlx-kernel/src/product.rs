//! A matrix product in the form that a vendor's library takes.

use rlx_ir::DType;

/// `result[rows, columns] = left[rows, depth] right[depth, columns]`, `batch` times. No extent is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Product {
    /// The type of all three matrices.
    pub dtype: DType,
    /// The number of products.
    pub batch: usize,
    /// Of the left operand and the result.
    pub rows: usize,
    /// The length of each sum.
    pub depth: usize,
    /// Of the right operand and the result.
    pub columns: usize,
    /// The first operand.
    pub left: Matrix,
    /// The second.
    pub right: Matrix,
    /// It is stored by rows, and has no element in common with an operand.
    pub result: Matrix,
}

/// Where a batch of matrices lies in a buffer. Distances are in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrix {
    /// The position of the first element.
    pub start: usize,
    /// Whether the elements of a column are neighbours, and not those of a row.
    pub by_columns: bool,
    /// From one row to the next, or with `by_columns` from one column to the next.
    pub leading: usize,
    /// From one matrix to the next.
    pub batch_stride: usize,
}

impl Product {
    /// One past the last element of the left operand, of the right one, and of the result.
    pub fn ends(&self) -> [usize; 3] {
        let end = |matrix: Matrix, rows: usize, columns: usize| {
            let (lines, length) = if matrix.by_columns { (columns, rows) } else { (rows, columns) };
            let last_matrix = matrix.start + (self.batch - 1) * matrix.batch_stride;
            last_matrix + (lines - 1) * matrix.leading + length
        };
        [
            end(self.left, self.rows, self.depth),
            end(self.right, self.depth, self.columns),
            end(self.result, self.rows, self.columns),
        ]
    }
}
