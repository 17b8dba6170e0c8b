//! A device of the stand-in's that one test has to itself, and so can fill, watch and break.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use rlx::{Compiler, Options, Placement};

use crate::stand_in::{self, ROCM, Vendor};

/// What can befall its resident kernels, as `resident.h` numbers it.
#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    None,
    Crowded,
    Stall,
    StallAfterReply,
    Fault,
    OtherVersion,
}

/// As in `library.cpp`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Census {
    /// Those of resident kernels so far.
    pub launches: usize,
    /// Their blocks that run now, and the most that ever did.
    pub blocks: usize,
    pub most_blocks: usize,
    /// Of device memory and pinned memory.
    pub allocations: usize,
    /// Whether a kernel has been asked to leave while it was stalled.
    pub has_ignored_a_stop: bool,
}

/// Only the thread that made it can open it.
pub struct OwnDevice {
    pub options: Options,
    address: usize,
}

impl OwnDevice {
    /// It has the warps of one of the vendor's usual devices.
    pub fn new(vendor: &Vendor, like: usize, cores: usize) -> OwnDevice {
        type Add = extern "C" fn(bool, c_int, c_int, &mut usize) -> c_int;
        // SAFETY: the type is that in `library.cpp`.
        let (add, mut address) = (unsafe { stand_in::function::<Add>("stand_in_add_device") }, 0);
        let number = add(vendor.name == ROCM.name, like as c_int, cores as c_int, &mut address);
        let options = Options { placement: Placement::Device, ..vendor.options(number as usize) };
        OwnDevice { options, address }
    }

    pub fn open(&self) -> Compiler {
        Compiler::new(&self.options).unwrap()
    }

    pub fn set(&self, trouble: Trouble) {
        // SAFETY: as above.
        let set = unsafe {
            stand_in::function::<extern "C" fn(*const c_void, c_int)>("stand_in_trouble")
        };
        set(self.address as _, trouble as c_int);
    }

    pub fn census(&self) -> Census {
        // SAFETY: as above.
        let census = unsafe {
            stand_in::function::<extern "C" fn(*const c_void) -> Census>("stand_in_census")
        };
        census(self.address as _)
    }

    /// As another library in the process would, which knows of no stream.
    pub fn synchronize(&self) {
        // SAFETY: as above.
        let wait = unsafe {
            stand_in::function::<extern "C" fn(*const c_void)>("stand_in_wait_for_device")
        };
        wait(self.address as _);
    }
}
