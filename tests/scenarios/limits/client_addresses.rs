//! The client's address behind load balancers.

use super::*;

const LOAD_BALANCER: &str = "10.0.0.1";

/// Limits each client to one request, and exempts the load balancers.
fn build_fleet(hop_count: &str) -> FleetSetup {
    let config = "client_ip: {trust_forwarded: true}
exempt: [{client_ip: 10.0.0.0/8}]
limits: [{name: api, key: client_ip, rate: 1/h}]";
    fleet(config).render_args(&["--trusted-hops", hop_count])
}

/// Leaves only Envoy knowing the hop count, as in a bootstrap that is written by hand.
fn remove_trusted_hops(envoy: &mut weir_tests::Bootstrap) {
    let client_ip = &mut envoy.plugin()["configuration"]["value"]["client_ip"];
    client_ip.as_object_mut().unwrap().remove("trusted_hops").unwrap();
}

fn forward(fleet: &Fleet, lines: &[&str]) -> Call {
    let call = fleet.get("/").from(LOAD_BALANCER);
    lines.iter().fold(call, |call, line| call.header("x-forwarded-for", line))
}

/// Checks each form of a client's entry, after a forged entry and before the inner proxies' `suffix`.
fn assert_address_forms(fleet: &Fleet, suffix: &str) {
    let forms = [
        ("203.0.113.11:50001", "203.0.113.11"),
        ("203.0.113.12:50001", "203.0.113.12:50002"),
        ("\"203.0.113.13:1\"", "203.0.113.13"),
        ("[2001:db8:1::1]:50001", "2001:db8:1::2"),
        ("[2001:db8:2::1]", "2001:db8:2::1"),
        ("2001:db8:3::1:50001", "2001:db8:3::1"),
        ("fe80:4::1%nic9", "[fe80:4::1%25nic9]:50001"),
        ("[::ffff:203.0.113.14]:50001", "203.0.113.14"),
        ("::ffff:203.0.113.15:50001", "::ffff:203.0.113.15"),
        // All unreadable addresses share one counter.
        ("unknown", "_hidden"),
    ];
    for (index, (form, same_client)) in forms.into_iter().enumerate() {
        let (entries, same_entries) = (format!("{form}{suffix}"), format!("{same_client}{suffix}"));
        let calls = [
            forward(fleet, &[&entries]),
            forward(fleet, &[&same_entries]),
            forward(fleet, &[&format!("192.0.2.{index}, {entries}")]),
            forward(fleet, &[&format!("10.0.0.9:1, 192.0.2.{index}:1"), &entries]),
        ];
        assert_eq!(statuses(calls), [200, 429, 429, 429], "{form}");
    }
    assert_eq!(forward(fleet, &[]).times(2).admitted(), 2, "a health check is the load balancer's");
    assert_eq!(forward(fleet, &[&format!("10.0.0.7:50001{suffix}")]).times(2).admitted(), 2);
}

#[test]
fn forwarded_address_is_read_in_every_form_behind_one_proxy() {
    assert_address_forms(&build_fleet("1").start(), "");
    assert_address_forms(&build_fleet("1").edit(remove_trusted_hops).start(), "");
}

#[test]
fn forwarded_address_is_read_in_every_form_behind_two_proxies_that_add_ports() {
    let fleet = build_fleet("2").start();
    assert_address_forms(&fleet, ", 10.0.0.2:40000");
    assert_eq!(forward(&fleet, &["10.0.0.2"]).send().status, 429, "too few entries are unreadable");
}

#[test]
fn forwarded_address_without_trusted_hops_never_inherits_a_proxy_counter_or_exemption() {
    let fleet = build_fleet("2").edit(remove_trusted_hops).start();
    assert_address_forms(&fleet, ", 10.0.0.2");
    for client in ["203.0.113.98", "203.0.113.99", "10.0.0.99"] {
        let calls = ["", "192.0.2.1:1, ", "10.0.0.3:1, "]
            .map(|forged| forward(&fleet, &[&format!("{forged}{client}:1, 10.0.0.2:1")]));
        assert_eq!(statuses(calls), [200, 429, 429], "{client}");
    }
    fleet.gateway(0).wait_for_log("client_ip.trusted_hops");
}
