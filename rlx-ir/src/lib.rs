//! The tensor graph: types, ops, builder, verifier, text form and interpreter.
