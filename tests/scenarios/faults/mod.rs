//! Faults under load. Each drill adds its figures to target/faults/, and `./build.sh faults` prints them.
//! partitions.rs is a suite of its own, since only Docker mode can cut a network.

mod drill;
mod failovers;
mod gateways;
mod hang_ups;
mod overload;
mod servers;
