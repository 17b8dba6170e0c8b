//! Turns the statuses of cudarc's functions into errors.
#![allow(unsafe_code)]

use cudarc::cublaslt::sys::{cublasLtGetStatusString, cublasStatus_t};
use cudarc::driver::sys::{CUresult, cuGetErrorString};
use rlx_gpu::{Error, Result, text_at};

/// What a function of the driver or of cuBLASLt returns.
pub(crate) trait Status {
    fn check(self, function: &'static str) -> Result<()>;
}

impl Status for CUresult {
    fn check(self, function: &'static str) -> Result<()> {
        if self == CUresult::CUDA_SUCCESS {
            return Ok(());
        }
        let mut start = std::ptr::null();
        // SAFETY: it gives a static string, or null for a status that it does not know.
        let description = unsafe {
            cuGetErrorString(self, &raw mut start);
            text_at(start)
        };
        Err(Error::of_status(function, self as u32, &description))
    }
}

impl Status for cublasStatus_t {
    fn check(self, function: &'static str) -> Result<()> {
        if self == cublasStatus_t::CUBLAS_STATUS_SUCCESS {
            return Ok(());
        }
        // SAFETY: it gives a static string.
        Err(Error::Call { function, reason: unsafe { text_at(cublasLtGetStatusString(self)) } })
    }
}

/// Calls a function of the `sys` module that is in scope, and checks its status.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::status::Status::check(sys::$function($($argument),*), stringify!($function))
    };
}
pub(crate) use call;

/// The first of these functions that the library behind the `sys` module in scope lacks. cudarc
/// panics on a call to one, so each module lists all that it calls.
macro_rules! first_missing {
    ($names:expr) => {
        $names.into_iter().find(|&name| sys::culib().get::<*const ()>(name).is_err())
    };
}
pub(crate) use first_missing;
