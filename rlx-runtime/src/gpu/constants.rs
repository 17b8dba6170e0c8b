//! Keeps one copy on a device of each constant that has a segment to itself, for all its programs.

use std::sync::{Arc, Mutex, Weak};

use rlx_ir::Tensor;
use rustc_hash::FxHashMap;

use super::arrays::Arrays;
use super::pool::{Allocation, Purpose};
use super::{Backend, Evictable, Gpu};
use crate::{Result, lock};

pub(super) struct Constants<B: Backend> {
    /// By a hash of the contents. A tensor as the key would outlive the programs that have it.
    known: Mutex<FxHashMap<u64, Weak<SharedConstant<B>>>>,
}

/// It lives as long as some loaded plan has it. Its copy can be evicted while no arena does.
pub(super) struct SharedConstant<B: Backend> {
    tensor: Tensor,
    /// With the time when an arena last took it.
    copy: Mutex<Option<(u64, Arc<Allocation<B>>)>>,
}

impl<B: Backend> Default for Constants<B> {
    fn default() -> Constants<B> {
        Constants { known: Mutex::default() }
    }
}

impl<B: Backend> Constants<B> {
    pub fn share(&self, gpu: &Gpu<B>, tensor: &Tensor) -> Arc<SharedConstant<B>> {
        let hash = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, tensor);
        let mut known = lock(&self.known);
        let found = known.get(&hash).and_then(Weak::upgrade);
        if let Some(constant) = found.filter(|constant| constant.tensor == *tensor) {
            return constant;
        }
        if known.len() == known.capacity() {
            known.retain(|_, constant| constant.strong_count() > 0);
        }
        let constant = Arc::new(SharedConstant { tensor: tensor.clone(), copy: Mutex::default() });
        let weak = Arc::downgrade(&constant);
        gpu.pool.watch(weak.clone());
        known.insert(hash, weak);
        constant
    }
}

impl<B: Backend> SharedConstant<B> {
    /// Its copy, if it is on the device.
    pub fn resident(&self, gpu: &Gpu<B>) -> Option<Arc<Allocation<B>>> {
        let mut copy = lock(&self.copy);
        let (last_used, allocation) = copy.as_mut()?;
        *last_used = gpu.pool.tick();
        Some(allocation.clone())
    }

    /// Makes its copy. Others see that only once it is complete.
    pub fn upload(&self, arrays: &Arrays<B>) -> Result<Arc<Allocation<B>>> {
        let bytes = self.tensor.ty().bytes();
        let allocation = Arc::new(Allocation::new(&arrays.gpu, bytes, Purpose::Segment)?);
        self.tensor.read_once(|contents| arrays.write(&allocation, contents))?;
        *lock(&self.copy) = Some((arrays.gpu.pool.tick(), allocation.clone()));
        Ok(allocation)
    }
}

fn is_unused<B: Backend>((_, allocation): &(u64, Arc<Allocation<B>>)) -> bool {
    Arc::strong_count(allocation) == 1
}

impl<B: Backend> Evictable for SharedConstant<B> {
    fn last_used(&self) -> Option<u64> {
        lock(&self.copy).as_ref().filter(|copy| is_unused(copy)).map(|&(tick, _)| tick)
    }

    fn evict(&self) -> bool {
        lock(&self.copy).take_if(|copy| is_unused(copy)).is_some()
    }
}
