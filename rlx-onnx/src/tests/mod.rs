//! Small models, encoded as files would hold them, and checked through the interpreter.

mod branches;
mod cells;
mod custom;
mod files;
mod gradients;
mod inputs;
mod limits;
mod loops;
mod losses;
mod models;
mod ops;
mod scans;
mod sequences;
