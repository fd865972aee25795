//! A name server for gateways, so that host names work alike on this host and in containers.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};

use weir_tests::{Json, json, lab};

const HEADER_BYTES: usize = 12;
const TYPE_A: [u8; 2] = [0, 1];

/// Addresses by name, with each name as a query spells it.
type Names = HashMap<Vec<u8>, Ipv4Addr>;

/// It answers until the tests end.
pub struct Dns {
    address: SocketAddr,
    names: Arc<Mutex<Names>>,
}

impl Dns {
    pub fn start() -> Self {
        let dns = Self { address: lab::own_address(), names: Arc::default() };
        let (socket, names) = (UdpSocket::bind(dns.address).unwrap(), dns.names.clone());
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((length, peer)) = socket.recv_from(&mut query) {
                socket.send_to(&answer(&query[..length], &names.lock().unwrap()), peer).unwrap();
            }
        });
        dns
    }

    pub fn add(&self, name: &str, ip: IpAddr) {
        let IpAddr::V4(ip) = ip else { panic!("an IPv4 address") };
        let labels =
            name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
        self.names.lock().unwrap().insert(labels.collect(), ip);
    }

    /// The bootstrap's `typed_dns_resolver_config`.
    pub fn resolver(&self) -> Json {
        json!({"name": "envoy.network.dns_resolver.cares", "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.network.dns_resolver.cares.v3.CaresDnsResolverConfig",
            "resolvers": [{"socket_address": {"address": self.address.ip(), "port_value": self.address.port()}}],
            "dns_resolver_options": {"no_default_search_domain": true},
        }})
    }
}

fn answer(query: &[u8], names: &Names) -> Vec<u8> {
    let name = query[HEADER_BYTES..].split(|byte| *byte == 0).next().unwrap();
    // The name, the zero that ends it, its type and its class.
    let question = &query[HEADER_BYTES..][..name.len() + 5];
    let known = names.get(&name.to_ascii_lowercase());
    let ip = known.filter(|_| question[name.len() + 1..].starts_with(&TYPE_A));
    let code = if known.is_some() { 0 } else { 3 };
    let mut reply =
        [&query[..2], &[0x81, 0x80 | code, 0, 1, 0, ip.is_some().into(), 0, 0, 0, 0], question]
            .concat();
    if let Some(ip) = ip {
        // The question's name, type A, class IN, a TTL of one second and four bytes.
        reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4]);
        reply.extend(ip.octets());
    }
    reply
}
