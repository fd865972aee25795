//! weirctl's admin commands: what they print, and how they exit.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn each_command_prints_what_an_operator_needs() {
    let fleet = Fleet::new(with_admin(LIMITED)).start();
    fleet.get("/").from("203.0.113.7").times(5);
    for (command, row) in [
        ("status", "client_ip=203.0.113.7"),
        ("status", "limits/0"),
        ("explain http://a/", "all yes enforce costs 1 of 2/h"),
        ("usage all 203.0.113.7", "now 2 2 0"),
        ("usage all 203.0.113.8", "check the key's values"),
        ("grant all 203.0.113.7 --amount 5", "now -3 2 5"),
        ("reset all --client-ip 203.0.113.7", "now 0 2 2"),
        ("override all 9/s burst 20 --for 15m", "all 9/s burst 20 fleet"),
        ("override all clear", "no overrides"),
    ] {
        let printed = ctl(&fleet, command).text();
        let words = Vec::from_iter(printed.split_whitespace()).join(" ");
        assert!(words.contains(row), "{command}:\n{printed}");
    }
    assert_eq!(ctl(&fleet, "status --json").json()["hot_subjects"][0]["denied"], 3);
}

#[test]
fn the_exit_code_tells_a_wrong_call_from_a_wrong_token_and_from_an_outage() {
    let fleet = Fleet::new(with_admin(LIMITED)).start();
    let token = |text: &str| format!("status --token-file {}", lab::file("token", text));
    ctl(&fleet, &token(&format!("\u{feff}{TOKEN}\r\n"))).text();
    let elsewhere = format!("status --gateway http://{}/other/", fleet.gateway(0).address());
    for (command, code, cause) in [
        ("reset nothing a", 1, "no limit has that name"),
        (&elsewhere, 1, "is not Weir's"),
        ("status --gateway localhost:80", 2, "expected http://"),
        (&token("\n"), 2, "missing or empty"),
        (&token("wrong"), 3, "none of admin.tokens"),
        (&token(PURGE_TOKEN), 3, "lacks `status`"),
    ] {
        ctl(&fleet, command).assert_fails(code, cause);
    }
    fleet.redis().kill();
    ctl(&fleet, "reset all 203.0.113.7").assert_fails(4, "Redis did not confirm");
    fleet.gateway(0).kill();
    ctl(&fleet, "status").assert_fails(4, "/.weir/status");
}

#[test]
fn a_new_token_is_private_works_and_overwrites_nothing() {
    let file = lab::directory("token").join("token");
    let create =
        || lab::run(weirctl().args("token ops --allow status --save".split(' ')).arg(&file));
    let (config, token) = (create().unwrap(), fs::read_to_string(&file).unwrap());
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!config.contains(&token) && create().is_err());

    let fleet = Fleet::new(format!("{config}\n  path_prefix: /ops\nredis: none")).start();
    let gateway = format!("--gateway http://{}/ops", fleet.gateway(0).address());
    ctl(&fleet, &format!("status {gateway} --token-file {}", file.display())).text();
}

#[test]
fn over_tls_the_token_goes_only_to_a_gateway_that_is_trusted() {
    let own = |bootstrap: &mut Bootstrap| {
        let ip = bootstrap.listener()["address"]["socket_address"]["address"].clone();
        let names = format!("IP:{}", ip.as_str().unwrap());
        let Certificate { cert, key } = Certificate::issue("gateway", &names);
        let chain = &mut bootstrap.tls().listener()["filter_chains"][1];
        chain["transport_socket"]["typed_config"]["common_tls_context"] = json!({
            "tls_certificates": [{"certificate_chain": {"filename": cert}, "private_key": {"filename": key}}],
        });
    };
    let fleet = Fleet::new(with_admin("redis: none")).edit(own).start();
    let status = |roots: &str| {
        let mut command = ctl_command(&fleet);
        command.env("SSL_CERT_FILE", roots).env_remove("SSL_CERT_DIR");
        let gateway = format!("https://{}", fleet.gateway(0).address());
        Ran(command.args(["status", "--gateway", &gateway]).output().unwrap())
    };
    status(&Certificate::self_signed("stranger").cert).assert_fails(4, "certificate");
    assert_eq!(fleet.stat("wasmcustom.weir.outcome.*.admin_calls"), 0);
    assert!(status(&Certificate::authority().cert).text().starts_with("Weir "));
}
