//! Writes the seeds of the text target into a folder.

use std::io;
use std::path::PathBuf;

fn main() -> io::Result<()> {
    let folder = std::env::args_os().nth(1).map(PathBuf::from);
    let folder = folder.ok_or_else(|| io::Error::other("usage: text_seeds FOLDER"))?;
    for (number, seed) in rlx_fuzz::text::seeds().iter().enumerate() {
        std::fs::write(folder.join(format!("{number}.rlx")), seed)?;
    }
    Ok(())
}
