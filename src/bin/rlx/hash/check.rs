//! `rlx hash --check`: compares files with a list of their digests.

use std::io::{self, BufRead, ErrorKind, Read};
use std::path::Path;

use anyhow::Result;
use encoding_rs::{Encoding, UTF_8};
use rlx_hash::Function;

use super::arguments::Checks;
use super::output::Output;
use super::{input, listing};

/// Room for the longest path of any system, with every byte escaped. A longer line is malformed.
const LONGEST_NAME: usize = 256 << 10;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Default)]
struct Tally {
    well_formed: u64,
    malformed: u64,
    unreadable: u64,
    matched: u64,
    different: u64,
}

/// It goes on if nobody reads its output, since the exit status vouches for every file.
pub fn check(list: &Path, function: Function, checks: &Checks, output: &mut Output) -> Result<()> {
    let mut tally = Tally::default();
    let mut reader = match input::open(list, false) {
        Ok(reader) => reader,
        Err(error) => {
            output.fail(list, error);
            return Ok(());
        }
    };
    let longest = 2 * function.length() + LONGEST_NAME;
    for number in 1u64.. {
        let line = match read_line(&mut reader, longest) {
            Ok(line) if line.is_empty() => break,
            Ok(line) => line,
            Err(error) => {
                output.fail(list, error);
                return Ok(());
            }
        };
        if number == 1 && Encoding::for_bom(&line).is_some_and(|found| found.0 != UTF_8) {
            output.fail(list, "expected a list in UTF-8, found UTF-16");
            return Ok(());
        }
        let text = trim(&line);
        if text.is_empty() || text.starts_with(b"#") {
            continue;
        }
        let entry = listing::parse(text, function.length()).filter(|(_, path)| {
            let is_the_list = input::is_standard_input(path) && input::is_standard_input(list);
            line.len() < longest && !is_the_list
        });
        if let Some((digest, path)) = entry {
            tally.add(
                &path,
                input::digest(&path, function).map(|d| d == digest),
                checks,
                output,
            )?;
        } else {
            tally.malformed += 1;
            if checks.warn && !checks.status {
                let (list, algorithm) = (list.display(), function.algorithm());
                output.warn(format!("{list}: {number}: improperly formatted {algorithm} line"));
            }
        }
    }
    tally.conclude(list, function, checks, output);
    Ok(())
}

/// The first bytes of the next line, with its ending if that is among them. Empty at the end.
fn read_line(reader: &mut impl BufRead, most: usize) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    reader.by_ref().take(most as u64).read_until(b'\n', &mut line)?;
    if line.len() == most && !line.ends_with(b"\n") {
        reader.skip_until(b'\n')?;
    }
    Ok(line)
}

/// Lists that were joined may have a byte order mark on any line.
fn trim(line: &[u8]) -> &[u8] {
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// What an editor may have done to a name. It is kept, since a file may be so named.
fn oddity(path: &Path) -> &'static str {
    match path.as_os_str().as_encoded_bytes() {
        name if name.contains(&b'\r') => "; a line of the list has to end in a line feed",
        [.., b' ' | b'\t'] => "; the name in the list ends in white space",
        _ => "",
    }
}

impl Tally {
    fn add(
        &mut self,
        path: &Path,
        matches: io::Result<bool>,
        checks: &Checks,
        output: &mut Output,
    ) -> Result<()> {
        self.well_formed += 1;
        let (count, verdict) = match matches {
            Ok(true) => (&mut self.matched, (!checks.quiet).then_some("OK")),
            Ok(false) => (&mut self.different, Some("FAILED")),
            Err(error) if checks.ignore_missing && error.kind() == ErrorKind::NotFound => {
                return Ok(());
            }
            Err(error) => {
                output.fail(path, format_args!("{error}{}", oddity(path)));
                (&mut self.unreadable, Some("FAILED open or read"))
            }
        };
        *count += 1;
        match verdict {
            Some(verdict) if !checks.status => output.print(&listing::verdict(path, verdict)),
            _ => Ok(()),
        }
    }

    fn conclude(&self, list: &Path, function: Function, checks: &Checks, output: &mut Output) {
        if self.well_formed == 0 {
            let (digits, algorithm) = (2 * function.length(), function.algorithm());
            let expected = format!("expected {digits} hex digits of {algorithm}, and a name");
            let problem = format!(
                "no properly formatted checksum lines found: {expected}; \
                 give the --algorithm and --length that made the list"
            );
            return output.fail(list, problem);
        }
        if self.matched == 0 || self.different > 0 || checks.strict && self.malformed > 0 {
            output.fail_silently();
        }
        if checks.status {
            return;
        }
        let warnings = [
            (self.malformed, ["line is", "lines are"], "improperly formatted"),
            (self.unreadable, ["listed file", "listed files"], "could not be read"),
            (self.different, ["computed checksum", "computed checksums"], "did NOT match"),
        ];
        for (count, subjects, problem) in warnings.into_iter().filter(|warning| warning.0 > 0) {
            let subject = subjects[usize::from(count > 1)];
            output.warn(format!("WARNING: {count} {subject} {problem}"));
        }
        if checks.ignore_missing && self.matched == 0 {
            output.fail(list, "no file was verified");
        }
    }
}
