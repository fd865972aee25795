//! Host calls, made directly: the SDK's wrappers panic on statuses that Envoy does return, and
//! allocate for every header.

use std::ops::Range;

use proxy_wasm::types::{BufferType, MapType, MetricType, StreamType};
use weir_core::http::{Headers, Reply};

const OK: u32 = 0;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    safe fn proxy_set_effective_context(context: u32) -> u32;
    safe fn proxy_set_tick_period_milliseconds(period: u32) -> u32;
    safe fn proxy_continue_stream(stream: StreamType) -> u32;
    safe fn proxy_close_stream(stream: StreamType) -> u32;
    safe fn proxy_done() -> u32;
    safe fn proxy_increment_metric(metric: u32, amount: i64) -> u32;
    safe fn proxy_record_metric(metric: u32, value: u64) -> u32;
    fn proxy_define_metric(kind: MetricType, name: *const u8, size: usize, metric: &mut u32)
    -> u32;
    fn proxy_get_buffer_bytes(
        buffer: BufferType,
        start: usize,
        size: usize,
        data: &mut *mut u8,
        data_size: &mut usize,
    ) -> u32;
    fn proxy_set_buffer_bytes(
        buffer: BufferType,
        start: usize,
        size: usize,
        data: *const u8,
        data_size: usize,
    ) -> u32;
    fn proxy_get_header_map_pairs(map: MapType, data: &mut *mut u8, data_size: &mut usize) -> u32;
    fn proxy_get_header_map_value(
        map: MapType,
        name: *const u8,
        size: usize,
        data: &mut *mut u8,
        data_size: &mut usize,
    ) -> u32;
    fn proxy_add_header_map_value(
        map: MapType,
        name: *const u8,
        size: usize,
        data: *const u8,
        data_size: usize,
    ) -> u32;
    fn proxy_replace_header_map_value(
        map: MapType,
        name: *const u8,
        size: usize,
        data: *const u8,
        data_size: usize,
    ) -> u32;
    fn proxy_remove_header_map_value(map: MapType, name: *const u8, size: usize) -> u32;
    fn proxy_get_property(
        path: *const u8,
        size: usize,
        data: &mut *mut u8,
        data_size: &mut usize,
    ) -> u32;
    fn proxy_set_property(path: *const u8, size: usize, data: *const u8, data_size: usize) -> u32;
    fn proxy_get_shared_data(
        key: *const u8,
        size: usize,
        data: &mut *mut u8,
        data_size: &mut usize,
        cas: &mut u32,
    ) -> u32;
    fn proxy_set_shared_data(
        key: *const u8,
        size: usize,
        data: *const u8,
        data_size: usize,
        cas: u32,
    ) -> u32;
    fn proxy_register_shared_queue(name: *const u8, size: usize, queue: &mut u32) -> u32;
    fn proxy_enqueue_shared_queue(queue: u32, data: *const u8, data_size: usize) -> u32;
    fn proxy_dequeue_shared_queue(queue: u32, data: &mut *mut u8, data_size: &mut usize) -> u32;
    fn proxy_send_local_response(
        status: u32,
        details: *const u8,
        details_size: usize,
        body: *const u8,
        body_size: usize,
        headers: *const u8,
        headers_size: usize,
        grpc_status: i32,
    ) -> u32;
}

// SAFETY, for every call below: each pointer and length come from one live slice, which the host only reads.

/// Takes ownership of the bytes that a host call returns.
fn received(call: impl FnOnce(&mut *mut u8, &mut usize) -> u32) -> Option<Vec<u8>> {
    let (mut data, mut size) = (std::ptr::null_mut(), 0);
    (call(&mut data, &mut size) == OK).then(|| {
        // SAFETY: the host got exactly `size` bytes from `proxy_on_memory_allocate`, and filled them.
        if data.is_null() { Vec::new() } else { unsafe { Vec::from_raw_parts(data, size, size) } }
    })
}

pub fn enter_context(context: u32) -> bool {
    proxy_set_effective_context(context) == OK
}

/// 0 stops the ticks.
pub fn set_tick_period(milliseconds: u32) {
    proxy_set_tick_period_milliseconds(milliseconds);
}

pub fn resume(stream: StreamType) {
    proxy_continue_stream(stream);
}

pub fn close(stream: StreamType) {
    proxy_close_stream(stream);
}

pub fn done() {
    proxy_done();
}

pub fn define_metric(kind: MetricType, name: &str) -> Option<u32> {
    let mut metric = 0;
    (unsafe { proxy_define_metric(kind, name.as_ptr(), name.len(), &mut metric) } == OK)
        .then_some(metric)
}

pub fn increment_metric(metric: u32, amount: i64) {
    proxy_increment_metric(metric, amount);
}

pub fn record_metric(metric: u32, value: u64) {
    proxy_record_metric(metric, value);
}

pub fn buffer(buffer: BufferType, range: Range<usize>) -> Vec<u8> {
    received(|data, size| unsafe {
        proxy_get_buffer_bytes(buffer, range.start, range.len(), data, size)
    })
    .unwrap_or_default()
}

/// Replaces the first `size` bytes.
pub fn replace_buffer(buffer: BufferType, size: usize, bytes: &[u8]) {
    unsafe { proxy_set_buffer_bytes(buffer, 0, size, bytes.as_ptr(), bytes.len()) };
}

pub fn headers(map: MapType) -> Headers {
    received(|data, size| unsafe { proxy_get_header_map_pairs(map, data, size) })
        .and_then(Headers::from_wire)
        .unwrap_or_default()
}

pub fn header(map: MapType, name: &str) -> Option<Vec<u8>> {
    received(|data, size| unsafe {
        proxy_get_header_map_value(map, name.as_ptr(), name.len(), data, size)
    })
}

pub fn add_header(map: MapType, name: &[u8], value: &[u8]) {
    unsafe {
        proxy_add_header_map_value(map, name.as_ptr(), name.len(), value.as_ptr(), value.len())
    };
}

pub fn set_header(map: MapType, name: &[u8], value: &[u8]) {
    unsafe {
        proxy_replace_header_map_value(map, name.as_ptr(), name.len(), value.as_ptr(), value.len())
    };
}

pub fn remove_header(map: MapType, name: &[u8]) {
    unsafe { proxy_remove_header_map_value(map, name.as_ptr(), name.len()) };
}

pub fn property(path: &str) -> Option<Vec<u8>> {
    received(|data, size| unsafe { proxy_get_property(path.as_ptr(), path.len(), data, size) })
}

pub fn set_property(path: &str, value: &[u8]) {
    unsafe { proxy_set_property(path.as_ptr(), path.len(), value.as_ptr(), value.len()) };
}

pub fn shared_data(key: &str) -> Option<(Vec<u8>, u32)> {
    let mut cas = 0;
    received(|data, size| unsafe {
        proxy_get_shared_data(key.as_ptr(), key.len(), data, size, &mut cas)
    })
    .map(|value| (value, cas))
}

pub fn set_shared_data(key: &str, value: &[u8], cas: u32) -> bool {
    unsafe {
        proxy_set_shared_data(key.as_ptr(), key.len(), value.as_ptr(), value.len(), cas) == OK
    }
}

pub fn register_queue(name: &str) -> Option<u32> {
    let mut queue = 0;
    (unsafe { proxy_register_shared_queue(name.as_ptr(), name.len(), &mut queue) } == OK)
        .then_some(queue)
}

pub fn enqueue_nothing(queue: u32) {
    unsafe { proxy_enqueue_shared_queue(queue, [].as_ptr(), 0) };
}

pub fn dequeue(queue: u32) {
    received(|data, size| unsafe { proxy_dequeue_shared_queue(queue, data, size) });
}

pub fn send_reply(reply: &Reply) {
    let Reply { status, headers, body, details } = reply;
    let (headers, grpc_status) =
        (headers.as_wire(), reply.grpc_status().map_or(-1, |status| status as i32));
    unsafe {
        proxy_send_local_response(
            u32::from(*status),
            details.as_ptr(),
            details.len(),
            body.as_ptr(),
            body.len(),
            headers.as_ptr(),
            headers.len(),
            grpc_status,
        )
    };
}
