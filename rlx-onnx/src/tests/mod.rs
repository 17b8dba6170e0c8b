//! Small models, encoded as files would hold them, and checked through the interpreter.

mod attention;
mod branches;
mod cells;
mod custom;
mod files;
mod functions;
mod gradients;
mod images;
mod inputs;
mod limits;
mod loops;
mod losses;
mod models;
mod numerics;
mod ops;
mod quantized;
mod random;
mod scans;
mod sequences;
mod signals;
mod stages;
