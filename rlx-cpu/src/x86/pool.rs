//! The constants that follow a kernel's code.

use rustc_hash::FxHashMap;

use super::operation::{Address, Base};

#[derive(Default)]
pub struct Pool {
    pub bytes: Vec<u8>,
    offsets: FxHashMap<Vec<u8>, usize>,
}

impl Pool {
    /// Where these bytes are, aligned to their length.
    pub fn intern<R: Copy>(&mut self, constant: Vec<u8>) -> Address<R> {
        let offset = *self.offsets.entry(constant).or_insert_with_key(|constant| {
            let offset = self.bytes.len().next_multiple_of(constant.len());
            self.bytes.resize(offset, 0);
            self.bytes.extend(constant);
            offset
        });
        Address::new(Base::Pool, offset)
    }
}
