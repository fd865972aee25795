//! The network filter's callbacks for one connection to the bridge.

use proxy_wasm::traits::{Context, StreamContext};
use proxy_wasm::types::{Action, BufferType, StreamType};
use weir_core::bridge::{Bridge, ProtocolError};

use crate::abi;

#[derive(Default)]
pub struct BridgeConnection(Bridge);

/// Swaps the bytes in Envoy's buffer for their translation, which is empty until a message is whole.
fn translate(
    buffer: BufferType,
    size: usize,
    take: impl FnOnce(Vec<u8>) -> Result<Option<Vec<u8>>, ProtocolError>,
) -> Action {
    if size > 0 {
        let translated =
            take(abi::buffer(buffer, 0..size)).unwrap_or_else(|ProtocolError(cause)| {
                log::warn!("the bridge closes a connection: {cause}");
                abi::close(StreamType::Downstream);
                None
            });
        abi::replace_buffer(buffer, size, &translated.unwrap_or_default());
    }
    Action::Continue
}

impl Context for BridgeConnection {}

impl StreamContext for BridgeConnection {
    fn on_downstream_data(&mut self, size: usize, _: bool) -> Action {
        translate(BufferType::DownstreamData, size, |bytes| self.0.on_request_bytes(bytes))
    }

    fn on_upstream_data(&mut self, size: usize, _: bool) -> Action {
        translate(BufferType::UpstreamData, size, |bytes| self.0.on_reply_bytes(bytes))
    }
}
