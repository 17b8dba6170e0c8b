//! Makes doctests of the manual's Rust examples. `tests/manual` checks that no page is left out.

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/custom-ops.md")]
mod custom_ops {}

#[cfg(feature = "sim")]
#[doc = include_str!("../docs/devices.md")]
mod devices {}

#[doc = include_str!("../docs/getting-started.md")]
mod getting_started {}

#[doc = include_str!("../docs/gradients.md")]
mod gradients {}

#[doc = include_str!("../docs/limits.md")]
mod limits {}

#[doc = include_str!("../docs/loops.md")]
mod loops {}

#[cfg(feature = "sim")]
#[doc = include_str!("../docs/simulator.md")]
mod simulator {}

#[doc = include_str!("../docs/streams.md")]
mod streams {}
