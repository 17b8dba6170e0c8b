//! An input of a step, in memory that the caller keeps.

use rlx_ir::{DType, Tensor, TensorType};

use super::invalid;
use crate::Result;

/// Elements in row-major order, which a step copies. They need no alignment.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    dtype: DType,
    /// Plain bytes have none to borrow.
    shape: Option<&'a [usize]>,
    pub(super) bytes: &'a [u8],
}

impl<'a> View<'a> {
    /// Refuses bytes that are not those of such a tensor.
    pub fn new(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<View<'a>> {
        let view = View { dtype, shape: Some(shape), bytes };
        if shape.iter().copied().fold(dtype.size(), usize::saturating_mul) != bytes.len() {
            return Err(invalid(format!("{} does not have {} bytes", view.ty(), bytes.len())));
        }
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            return Err(invalid(format!("{} holds a byte that is not 0 or 1", view.ty())));
        }
        Ok(view)
    }

    pub(super) fn dtype(self) -> DType {
        self.dtype
    }

    pub(super) fn ty(self) -> TensorType {
        TensorType::new(self.dtype, self.shape.unwrap_or(&[self.bytes.len()]))
    }

    #[inline]
    pub(super) fn is(self, ty: &TensorType) -> bool {
        self.dtype == ty.dtype && self.shape.unwrap_or(&[self.bytes.len()]).iter().eq(&ty.shape)
    }
}

impl<'a> From<&'a Tensor> for View<'a> {
    #[inline]
    fn from(tensor: &'a Tensor) -> View<'a> {
        View { dtype: tensor.dtype(), shape: Some(tensor.shape()), bytes: tensor.bytes() }
    }
}

/// As `u8` with one axis.
impl<'a> From<&'a [u8]> for View<'a> {
    fn from(bytes: &'a [u8]) -> View<'a> {
        View { dtype: DType::U8, shape: None, bytes }
    }
}
