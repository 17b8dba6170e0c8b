//! Placement, thunks, the arena, host ops and the executor.
