//! One run of an op's Rust function, on memory that its caller owns.

use std::sync::{Mutex, PoisonError};

use super::{Custom, Signature};
use crate::error::ensure;
use crate::{Element, Error, Result, TensorType};

/// The threads that a function may use.
pub trait Threads: Sync {
    /// How many there are, the caller's included.
    fn count(&self) -> usize;

    /// Calls `work` once with each number below `parts`, and waits. A panic reaches the caller.
    fn share(&self, parts: usize, work: &(dyn Fn(usize) + Sync));
}

/// The caller's thread alone.
#[derive(Clone, Copy, Debug)]
pub struct OneThread;

impl Threads for OneThread {
    fn count(&self) -> usize {
        1
    }

    fn share(&self, parts: usize, work: &(dyn Fn(usize) + Sync)) {
        (0..parts).for_each(work);
    }
}

/// What a function reads and writes. Elements are in row-major order, and results start as zeros.
pub struct Call<'a> {
    signature: &'a Signature,
    operands: Vec<&'a [u8]>,
    /// `None` for each that the function has taken.
    results: Vec<Option<&'a mut [u8]>>,
    threads: &'a dyn Threads,
}

impl<'a> Call<'a> {
    /// The types and the attributes.
    pub fn signature(&self) -> &'a Signature {
        self.signature
    }

    /// The elements of an operand, if they are of type `T`.
    pub fn operand<T: Element>(&self, position: usize) -> Result<&'a [T]> {
        check::<T>("operand", &self.signature.operands, position)?;
        match self.operands[position] {
            [] => Ok(&[]),
            bytes => bytemuck::checked::try_cast_slice(bytes).map_err(unreadable),
        }
    }

    /// The elements of a result, if they are of type `T`. Each result can be taken once.
    pub fn result<T: Element>(&mut self, position: usize) -> Result<&'a mut [T]> {
        check::<T>("result", &self.signature.results, position)?;
        match self.results[position].take() {
            None => Err(Error::Invalid(format!("result {position} is taken twice"))),
            Some([]) => Ok(&mut []),
            Some(bytes) => bytemuck::checked::try_cast_slice_mut(bytes).map_err(unreadable),
        }
    }

    /// The bytes of the operands, and of each result that has not been taken, for a function that
    /// serves every type. A bool must be left as 0 or 1.
    pub fn bytes(&mut self) -> (&[&'a [u8]], Vec<&'a mut [u8]>) {
        (&self.operands, self.results.iter_mut().filter_map(Option::take).collect())
    }

    /// How many threads the program has.
    pub fn threads(&self) -> usize {
        self.threads.count()
    }

    /// Calls `work` on each part, on the program's threads, and waits.
    pub fn in_parallel<T: Send>(
        &self,
        parts: impl IntoIterator<Item = T>,
        work: impl Fn(T) + Sync,
    ) {
        let parts: Vec<T> = parts.into_iter().collect();
        let (count, rest) = (parts.len(), Mutex::new(parts.into_iter()));
        self.threads.share(count, &|_| {
            let part = rest.lock().unwrap_or_else(PoisonError::into_inner).next();
            part.into_iter().for_each(&work);
        });
    }
}

fn check<T: Element>(role: &str, types: &[TensorType], position: usize) -> Result<()> {
    ensure!(position < types.len(), "there is no {role} {position}: the op has {}", types.len());
    let ty = &types[position];
    ensure!(ty.dtype == T::DTYPE, "{role} {position} is {ty}, and is taken as {}", T::DTYPE);
    Ok(())
}

fn unreadable(cause: bytemuck::checked::CheckedCastError) -> Error {
    Error::Invalid(format!("a tensor's bytes are not elements of its type: {cause}"))
}

impl Custom {
    /// Runs the Rust function on the bytes of tensors that have the types in `signature`.
    pub fn call<'a>(
        &self,
        signature: &'a Signature,
        operands: Vec<&'a [u8]>,
        mut results: Vec<&'a mut [u8]>,
        threads: &'a dyn Threads,
    ) -> Result<()> {
        let function = self.op.function.as_ref().ok_or_else(|| self.error("it has no function"))?;
        results.iter_mut().for_each(|bytes| bytes.fill(0));
        let results = results.into_iter().map(Some).collect();
        self.guard("function", || function(&mut Call { signature, operands, results, threads }))
    }
}
