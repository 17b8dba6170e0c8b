//! Reads a file or standard input a chunk at a time, with a progress bar on a terminal.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use rlx_hash::Function;
use rlx_ir::wording::printable;

/// The most that is read at once. It stays in a core's second cache.
pub const CHUNK_BYTES: usize = 256 << 10;

/// Less than this is hashed before a bar could be read.
const SILENT_BYTES: u64 = 4 << 20;

const FILE_BAR: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
const STREAM_BAR: &str = "{msg} {spinner} {bytes} {bytes_per_sec}";

pub struct Input {
    source: Box<dyn Read>,
    bar: ProgressBar,
    /// Where the bar goes, until it is shown. This hides itself unless it is a terminal.
    screen: Option<ProgressDrawTarget>,
}

pub fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn open(path: &Path, show_progress: bool) -> io::Result<BufReader<Input>> {
    let (source, size): (Box<dyn Read>, _) = if is_standard_input(path) {
        (Box::new(io::stdin()), None)
    } else {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        (Box::new(file), metadata.is_file().then_some(metadata.len()))
    };
    let style = ProgressStyle::with_template(if size.is_some() { FILE_BAR } else { STREAM_BAR });
    let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden())
        .with_style(style.expect("both templates are valid"))
        .with_message(printable(&path.to_string_lossy()))
        .with_finish(ProgressFinish::AndClear);
    let screen = show_progress.then(ProgressDrawTarget::stderr);
    Ok(BufReader::with_capacity(CHUNK_BYTES, Input { source, bar, screen }))
}

pub fn digest(path: &Path, function: Function) -> io::Result<Vec<u8>> {
    let mut hasher = function.hasher();
    io::copy(&mut open(path, true)?, &mut hasher)?;
    Ok(hasher.finish())
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        if let Some(screen) = self.screen.take_if(|_| self.bar.position() >= SILENT_BYTES) {
            self.bar.set_draw_target(screen);
        }
        self.bar.inc(count as u64);
        Ok(count)
    }
}
