//! A blocking HTTP client that sends exactly what a test asks for.

mod call;
mod connection;
mod history;
mod response;
mod steady;

use std::sync::LazyLock;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use tokio::runtime::Runtime;

pub use call::Call;
pub use connection::Connection;
pub use history::{History, Record};
pub use response::{Pending, Response, Responses, Stream};
pub use steady::Steady;

use crate::PATIENCE;

pub(crate) type Error = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Body = BoxBody<Bytes, Error>;

/// Carries the sockets of every client and origin.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).max_blocking_threads(8192).enable_all().build().unwrap()
});

/// Blocks on `work`. A request that hangs fails the test, even one that expects an error.
#[track_caller]
fn finish<T>(work: impl Future<Output = T>) -> T {
    let _runtime = RUNTIME.enter();
    RUNTIME.block_on(tokio::time::timeout(PATIENCE, work)).expect("a request hung")
}
