//! The peer of the hash ops: the `shake` crate under rayon.

use anyhow::Result;
use rayon::prelude::*;
use rlx::Tensor;
use shake::{ExtendableOutput, Shake256};

use crate::clock::{Clock, Times};
use crate::exchange::Exchange;

const DIGEST_BYTES: usize = 32;

pub fn shake(exchange: &Exchange, clock: Clock) -> Result<Times> {
    let bytes = exchange.input("messages")?.bytes();
    let offsets = exchange.input("offsets")?.as_slice::<u32>()?;
    let count = offsets.len() - 1;
    let mut digests = vec![0; count * DIGEST_BYTES];
    let times = clock.medians(&mut [("rayon", &mut || {
        let messages =
            offsets.par_windows(2).map(|ends| &bytes[ends[0] as usize..ends[1] as usize]);
        let pairs = messages.zip(digests.par_chunks_mut(DIGEST_BYTES));
        pairs.for_each(|(message, digest)| Shake256::digest_xof(message, digest));
        Ok(())
    })])?;
    exchange.give(&[("digests", Tensor::new([count, DIGEST_BYTES], &digests)?)])?;
    Ok(times)
}
