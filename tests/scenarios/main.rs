//! Every scenario, in one binary so that it links once. Each runs a fleet of its own.

mod admin;
mod assumptions;
mod cache;
mod configuration;
mod demo;
mod existing_gateways;
mod faults;
mod harness;
mod limits;
mod redis_deployments;
