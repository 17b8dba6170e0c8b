//! The manual is true: its examples run, and its links, paths and names lead somewhere.
//!
//! `CONTRIBUTING.md` lists the kinds of block. Rust's are doctests, and Python's run under pytest.

mod blocks;
mod console;
mod pages;
mod references;

/// Fails with all of them at once, since they are usually mended together.
#[track_caller]
fn assert_none(problems: impl IntoIterator<Item = String>) {
    let problems = Vec::from_iter(problems);
    assert!(problems.is_empty(), "\n{}\n", problems.join("\n"));
}
