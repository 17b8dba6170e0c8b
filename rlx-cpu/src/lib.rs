//! The CPU backend: the JIT and its threads.
