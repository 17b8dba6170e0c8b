//! Workers and their clients, on loopback. Each test starts its own, on ports that the system picks.
#![cfg(unix)]

mod auto;
mod calls;
mod failover;
mod guards;
mod harness;
