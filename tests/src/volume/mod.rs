//! Traffic in volume, for the benchmark and the soak: wrk or h2load as the client, and nginx as the origin.

mod h2load;
mod load;
mod nginx;
mod service;
mod wrk;

pub use load::{Keys, Load, Traffic};
pub use nginx::{Nginx, Size};
pub use service::Service;
