//! An ML compiler that is fast on loops.
