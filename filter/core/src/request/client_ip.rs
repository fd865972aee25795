//! The client's address, which the client must not be able to choose.

use std::cell::Cell;
use std::net::IpAddr;

use ipnet::Ipv6Net;

use super::Request;
use crate::config::ClientIp;

thread_local! {
    /// The fewest X-Forwarded-For entries that this worker has seen. Clients can only add entries, so the number of
    /// trusted proxies is no higher.
    static MIN_ENTRY_COUNT: Cell<usize> = const { Cell::new(usize::MAX) };
}

#[derive(Clone, Copy)]
pub(super) struct ClientAddress {
    address: IpAddr,
    /// False if it may be a proxy's.
    is_certain: bool,
}

impl Request {
    /// Returns `None` if the address is unreadable, or if the client could have forged it.
    pub fn client_ip(&self) -> Option<IpAddr> {
        self.get_client_address().map(|client| client.address)
    }

    /// As [`Request::client_ip`], but `None` for an address that may be a proxy's. Exemptions use this one.
    pub fn certain_client_ip(&self) -> Option<IpAddr> {
        self.get_client_address().filter(|client| client.is_certain).map(|client| client.address)
    }

    fn get_client_address(&self) -> Option<ClientAddress> {
        *self.client_ip.get_or_init(|| {
            let (address, port) = parse_address(&self.property("source\0address")?)?;
            // Envoy gives port 0 to an address that it took from X-Forwarded-For.
            let address = match (port, self.addressing.trust_forwarded) {
                (0, false) => self.direct_peer()?,
                (0, true) | (_, false) => address,
                (_, true) => return self.find_forwarded_address(address),
            };
            Some(ClientAddress { address, is_certain: true })
        })
    }

    /// Envoy fell back to `peer`: the client's entry in X-Forwarded-For is absent, or is more than a bare address.
    fn find_forwarded_address(&self, peer: IpAddr) -> Option<ClientAddress> {
        let lines = self.headers.all("x-forwarded-for");
        let mut entries = Vec::from_iter(lines.flat_map(|line| line.split(|byte| *byte == b',')));
        // Envoy appends the peer's address, or its own in place of a loopback peer's.
        let last_address = entries.last().and_then(|entry| parse_bare_address(entry));
        let has_own_entry = last_address.is_some_and(|last| last == peer || peer.is_loopback());
        entries.truncate(entries.len() - usize::from(has_own_entry));
        if entries.is_empty() {
            return Some(ClientAddress { address: peer, is_certain: true });
        }
        let (entry, is_certain) = match self.addressing.trusted_hops.filter(|_| has_own_entry) {
            Some(hop_count) => (*entries.get(entries.len().checked_sub(hop_count.into())?)?, true),
            None => guess_client_entry(&entries)?,
        };
        if !is_certain {
            self.runtime.warn("client_ip", || {
                "X-Forwarded-For has several entries that Envoy cannot parse, so Weir guesses which is the client's. \
                 Set client_ip.trusted_hops to Envoy's xff_num_trusted_hops"
                    .to_owned()
            });
        }
        parse_address(entry).map(|(address, _)| ClientAddress { address, is_certain })
    }

    /// The address as a subject: IPv6 by its network, since one client holds a whole prefix.
    pub fn client_network(&self) -> Option<IpAddr> {
        Some(network_of(self.client_ip()?, self.addressing))
    }

    fn direct_peer(&self) -> Option<IpAddr> {
        let peer = self.property("filter_state\0weir.peer").and_then(|text| parse_address(&text));
        if peer.is_none() {
            self.runtime.warn("client_ip", || {
                "Envoy took the client's address from X-Forwarded-For, so all such requests count as one client. \
                 Set use_remote_address: true, add the weir_peer filter that `weirctl render envoy --fragments` prints, \
                 or set client_ip.trust_forwarded if that header is trustworthy"
                    .to_owned()
            });
        }
        peer.map(|(address, _)| address)
    }
}

/// Returns the client's entry where the number of trusted proxies is unknown, and whether it is certain.
///
/// That entry is one that Envoy cannot parse. The last such entry is never the client's choice, but a private address
/// there is an inner proxy's if every request has had an entry before it.
fn guess_client_entry<'e>(entries: &[&'e [u8]]) -> Option<(&'e [u8], bool)> {
    let max_hop_count = MIN_ENTRY_COUNT.get().min(entries.len());
    MIN_ENTRY_COUNT.set(max_hop_count);
    let mut candidates = (entries.iter().copied().rev().enumerate())
        .filter(|(_, entry)| parse_bare_address(entry).is_none())
        .peekable();
    let (_, mut entry) = candidates.next()?;
    let is_certain = candidates.peek().is_none();
    while parse_address(entry).is_some_and(|(address, _)| is_private(address))
        && let Some((_, outer_entry)) = candidates.next_if(|(index, _)| *index < max_hop_count)
    {
        entry = outer_entry;
    }
    Some((entry, is_certain))
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_private() || address.is_loopback(),
        IpAddr::V6(address) => address.is_unique_local() || address.is_loopback(),
    }
}

pub fn network_of(address: IpAddr, addressing: ClientIp) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Net::new(address, addressing.ipv6_prefix)
            .map_or(address, |net| net.network())
            .into(),
        address => address,
    }
}

fn parse_bare_address(text: &[u8]) -> Option<IpAddr> {
    str::from_utf8(text.trim_ascii())
        .ok()?
        .parse::<IpAddr>()
        .ok()
        .map(|address| address.to_canonical())
}

/// Parses an address with optional quotes, brackets, zone and port. An absent port is 0.
fn parse_address(text: &[u8]) -> Option<(IpAddr, u16)> {
    let text = str::from_utf8(text.trim_ascii()).ok()?.trim_matches('"');
    let parse_host = |host: &str| {
        let host = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        parse_bare_address(host.split('%').next()?.as_bytes())
    };
    let with_port = || {
        let (host, port) = text.rsplit_once(':')?;
        Some((parse_host(host)?, port.parse().ok()?))
    };
    // `2001:db8::1:80` is an address with no port.
    let is_unbracketed_ipv6 = !text.starts_with('[') && text.matches(':').nth(1).is_some();
    let without_port = || parse_host(text).map(|address| (address, 0));
    if is_unbracketed_ipv6 {
        without_port().or_else(with_port)
    } else {
        with_port().or_else(without_port)
    }
}
