//! A GPU's memory that another library owns.
#![allow(unsafe_code)]

/// Bytes of a device's memory, and what keeps them there. RLX only reads them.
pub struct ForeignMemory {
    address: u64,
    bytes: usize,
    _owner: Box<dyn Send + Sync>,
}

impl ForeignMemory {
    /// # Safety
    ///
    /// For as long as `owner` lives, the range is readable memory of the device that it is given to.
    /// Work that still writes it is ahead of what that device's default stream is given next.
    pub unsafe fn new(address: u64, bytes: usize, owner: impl Send + Sync + 'static) -> Self {
        ForeignMemory { address, bytes, _owner: Box::new(owner) }
    }

    /// Where it starts, in the device's address space.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
