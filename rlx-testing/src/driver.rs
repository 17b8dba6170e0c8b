//! Tests that need a driver, which the machine may lack.
//!
//! Such a suite sets `harness = false`, builds its tests with [`trial`], and ends with [`run`].

use std::fmt::Display;
use std::process::ExitCode;

pub use libtest_mimic::Trial;
use libtest_mimic::{Arguments, Completion};

/// While this environment variable is set, a missing driver fails the tests that need it.
const REQUIRE_DRIVERS: &str = "RLX_REQUIRE_DRIVERS";

/// A test of what `open` gives. If that is an error, the test is ignored with it as the reason,
/// or fails if the environment variable `RLX_REQUIRE_DRIVERS` is set. `test` fails by panicking.
pub fn trial<D, E: Display>(
    name: impl Into<String>,
    open: impl FnOnce() -> Result<D, E> + Send + 'static,
    test: impl FnOnce(D) + Send + 'static,
) -> Trial {
    Trial::ignorable_test(name, || match open() {
        Ok(driver) => {
            test(driver);
            Ok(Completion::Completed)
        }
        Err(reason) if std::env::var_os(REQUIRE_DRIVERS).is_some() => {
            Err(format!("{REQUIRE_DRIVERS} is set, and {reason}").into())
        }
        Err(reason) => {
            Ok(Completion::ignored_with(reason.to_string().lines().next().unwrap_or("")))
        }
    })
}

/// Runs the tests that the command line selects, as the standard harness does.
pub fn run(trials: Vec<Trial>) -> ExitCode {
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
