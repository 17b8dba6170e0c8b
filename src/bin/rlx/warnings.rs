//! Prints the library's warning that work has gone to the CPU, once however many compilers give it.

use std::fmt::Debug;
use std::io::{self, Write};
use std::sync::Once;

use rlx_ir::wording::printable;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

struct Warnings(Once);

pub fn print_on_standard_error() {
    let installed = tracing::subscriber::set_global_default(Warnings(Once::new()));
    installed.expect("the command has no other subscriber");
}

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == rlx::FALLBACK_TARGET
    }

    fn event(&self, event: &Event<'_>) {
        let mut print = |_: &Field, message: &dyn Debug| {
            // The work goes on even if nobody listens.
            _ = writeln!(io::stderr(), "warning: {}", printable(&format!("{message:?}")));
        };
        self.0.call_once(|| event.record(&mut print));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
