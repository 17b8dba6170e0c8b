//! The memory that kernels run on.

use std::ops::Range;

use rlx_runtime::{Error, Result};

/// What fresh memory holds, so that reading it too early shows. As a float it is huge and negative.
pub(crate) const POISON: u8 = 0xDE;

/// Fresh memory for a device, unless this machine has no room for it.
pub(crate) fn poisoned(device: &str, bytes: usize) -> Result<Vec<u8>> {
    let mut memory = Vec::new();
    memory
        .try_reserve_exact(bytes)
        .map_err(|_| Error::OutOfMemory { device: device.into(), bytes })?;
    memory.resize(bytes, POISON);
    Ok(memory)
}

/// An allocation or a tensor that a launch can reach.
pub(crate) enum Region<'a> {
    Read(&'a [u8]),
    Written(&'a mut [u8]),
}

/// Some bytes of one of a launch's regions.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub region: usize,
    pub bytes: Range<usize>,
}

impl Extent {
    #[inline]
    pub fn of<'a>(&self, regions: &'a [Region<'_>]) -> &'a [u8] {
        match &regions[self.region] {
            Region::Read(bytes) => &bytes[self.bytes.clone()],
            Region::Written(bytes) => &bytes[self.bytes.clone()],
        }
    }

    #[inline]
    pub fn of_mut<'a>(&self, regions: &'a mut [Region<'_>]) -> &'a mut [u8] {
        match &mut regions[self.region] {
            Region::Read(_) => unreachable!("a verified plan writes no input or constant"),
            Region::Written(bytes) => &mut bytes[self.bytes.clone()],
        }
    }
}
