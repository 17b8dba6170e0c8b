//! What the devices' suite needs to test loops that stay on a GPU.

pub mod long;
pub mod placed;
