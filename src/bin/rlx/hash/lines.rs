//! `rlx hash --lines`: hashes the lines that lie whole within a chunk as a ragged batch.
//!
//! A line that crosses the end of a chunk is hashed as a stream, so it may have any length.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, BufRead, ErrorKind, IsTerminal};
use std::path::Path;

use anyhow::Result;
use rlx::{Builder, Compiler, DType, Options, Program, Tensor, TensorType};
use rlx_hash::{Function, Hasher};

use super::input::{self, CHUNK_BYTES};
use super::output::Output;

/// Fewer lines would leave most lanes idle, and are hashed one by one.
const SMALLEST_BATCH: usize = 128;

/// Bounds the digests of one batch.
const BATCH_OUTPUT_BYTES: usize = 1 << 20;

/// Bounds the bookkeeping of one batch, however short the digests are.
const LARGEST_BATCH: usize = 1 << 14;

pub struct LineHasher {
    function: Function,
    compiler: Compiler,
    /// By the number of messages, which is a power of two so that few are compiled.
    programs: HashMap<usize, Program>,
}

impl LineHasher {
    pub fn new(function: Function, options: &Options) -> Result<LineHasher> {
        Ok(LineHasher { function, compiler: Compiler::new(options)?, programs: HashMap::new() })
    }

    pub fn hash_file(&mut self, path: &Path, output: &mut Output) -> Result<()> {
        // On a terminal the digests themselves show progress, and would tear a bar.
        let outcome = match input::open(path, !io::stdout().is_terminal()) {
            Ok(reader) => self.hash_lines(reader, output)?,
            Err(error) => Err(error),
        };
        outcome.unwrap_or_else(|error| output.fail(path, error));
        Ok(())
    }

    /// The inner error is the reader's, which ends only this file.
    fn hash_lines(&mut self, mut reader: impl BufRead, out: &mut Output) -> Result<io::Result<()>> {
        let mut unfinished: Option<Hasher> = None;
        while !out.is_closed() {
            let chunk = match reader.fill_buf() {
                Ok([]) => break,
                Ok(chunk) => chunk,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Ok(Err(error)),
            };
            let mut lines = split(chunk);
            let tail = lines.pop().expect("a split has a last part");
            let mut whole = &lines[..];
            if let Some(mut hasher) = unfinished.take_if(|_| !lines.is_empty()) {
                hasher.update(lines[0]);
                self.print(&hasher.finish(), out)?;
                whole = &lines[1..];
            }
            let most = (BATCH_OUTPUT_BYTES / self.function.length()).clamp(1, LARGEST_BATCH);
            for batch in whole.chunks(most) {
                let digests = self.digests(batch)?;
                self.print(&digests, out)?;
            }
            if !tail.is_empty() {
                unfinished.get_or_insert_with(|| self.function.hasher()).update(tail);
            }
            let count = chunk.len();
            reader.consume(count);
        }
        if let Some(hasher) = unfinished {
            self.print(&hasher.finish(), out)?;
        }
        Ok(Ok(()))
    }

    fn digests(&mut self, lines: &[&[u8]]) -> Result<Vec<u8>> {
        if lines.len() < SMALLEST_BATCH {
            return Ok(lines.iter().flat_map(|line| self.function.digest(line)).collect());
        }
        let count = lines.len().next_power_of_two();
        let (mut bytes, mut offsets) = (Vec::with_capacity(CHUNK_BYTES), vec![0]);
        for line in lines {
            bytes.extend_from_slice(line);
            offsets.push(bytes.len() as u32);
        }
        offsets.resize(count + 1, bytes.len() as u32);
        bytes.resize(CHUNK_BYTES, 0);
        let inputs = [Tensor::new([CHUNK_BYTES], &bytes)?, Tensor::new([count + 1], &offsets)?];
        let outputs = self.program(count)?.run(&inputs)?;
        Ok(outputs[0].bytes()[..lines.len() * self.function.length()].to_vec())
    }

    fn program(&mut self, count: usize) -> Result<&Program> {
        let place = match self.programs.entry(count) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(place) => place,
        };
        let mut b = Builder::new();
        let bytes = b.input("bytes", TensorType::new(DType::U8, [CHUNK_BYTES]))?;
        let offsets = b.input("offsets", TensorType::new(DType::U32, [count + 1]))?;
        let digests = self.function.hash_ragged(&mut b, bytes, offsets)?;
        Ok(place.insert(self.compiler.compile(&b.finish([("digests", digests)])?)?))
    }

    fn print(&self, digests: &[u8], output: &mut Output) -> Result<()> {
        let length = self.function.length();
        let mut text = vec![b'\n'; digests.len() / length * (2 * length + 1)];
        for (digest, line) in digests.chunks(length).zip(text.chunks_mut(2 * length + 1)) {
            const_hex::encode_to_slice(digest, &mut line[..2 * length])?;
        }
        output.print(&text)
    }
}

/// The parts between line feeds.
fn split(chunk: &[u8]) -> Vec<&[u8]> {
    let ends = memchr::memchr_iter(b'\n', chunk).chain([chunk.len()]);
    ends.scan(0, |start, end| Some(&chunk[std::mem::replace(start, end + 1)..end])).collect()
}
