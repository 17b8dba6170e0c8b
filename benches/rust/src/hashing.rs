//! The peer of the hash ops: the `shake` crate, under rayon and on one thread.

use anyhow::{Result, ensure};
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
    let hash = |(ends, digest): (&[u32], &mut [u8])| {
        Shake256::digest_xof(&bytes[ends[0] as usize..ends[1] as usize], digest);
    };
    let (mut digests, mut alone) = (vec![0; count * DIGEST_BYTES], vec![0; count * DIGEST_BYTES]);
    let times = clock.medians(&mut [
        ("rayon", &mut || {
            offsets.par_windows(2).zip(digests.par_chunks_mut(DIGEST_BYTES)).for_each(hash);
            Ok(())
        }),
        ("shake, 1 thread", &mut || {
            offsets.windows(2).zip(alone.chunks_mut(DIGEST_BYTES)).for_each(hash);
            Ok(())
        }),
    ])?;
    ensure!(alone == digests, "one thread and rayon differ");
    exchange.give(&[("digests", Tensor::new([count, DIGEST_BYTES], &digests)?)])?;
    Ok(times)
}
