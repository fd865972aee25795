//! Seeded tests of the core and the Lua, without Envoy. docs/guarantees.md says what each holds.

mod models;
mod parsers;
mod seeds;
mod simulation;
mod stored;
mod world;
