//! The peer that `hashbench.py` runs: SHAKE256 from the `shake` crate, under rayon.
//!
//! `hash_rayon FOLDER THREADS` reads `bytes` and `offsets` (u32, little-endian), writes `digests`,
//! and prints the median time of a pass in milliseconds.

use std::error::Error;
use std::path::Path;
use std::time::Instant;
use std::{env, fs};

use rayon::prelude::*;
use shake::{ExtendableOutput, Shake256};

const LENGTH: usize = 32;

/// As in `rlx bench`: half a second of passes, and at least three.
const TIMED_SECONDS: f64 = 0.5;
const FEWEST_PASSES: usize = 3;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, folder, threads] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: hash_rayon FOLDER THREADS".into());
    };
    let folder = Path::new(folder);
    rayon::ThreadPoolBuilder::new().num_threads(threads.parse()?).build_global()?;
    let (bytes, offsets) = (fs::read(folder.join("bytes"))?, fs::read(folder.join("offsets"))?);
    let offsets = offsets.as_chunks().0.iter().map(|&offset| u32::from_le_bytes(offset) as usize);
    let offsets = Vec::from_iter(offsets);
    let mut digests = vec![0; offsets.len().saturating_sub(1) * LENGTH];

    let mut pass = || {
        let start = Instant::now();
        let messages = offsets.par_windows(2).map(|ends| &bytes[ends[0]..ends[1]]);
        let pairs = messages.zip(digests.par_chunks_mut(LENGTH));
        pairs.for_each(|(message, digest)| Shake256::digest_xof(message, digest));
        start.elapsed().as_secs_f64()
    };
    pass();
    let mut times = Vec::new();
    while times.len() < FEWEST_PASSES || times.iter().sum::<f64>() < TIMED_SECONDS {
        times.push(pass());
    }
    times.sort_by(f64::total_cmp);
    println!("{}", 1e3 * times[times.len() / 2]);
    Ok(fs::write(folder.join("digests"), digests)?)
}
