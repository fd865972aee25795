//! The bridge's framing.

use fastrand::Rng;
use weir_core::bridge::Bridge;

use super::input::{awkward_text, garble, pieces};
use super::resp::any_reply;
use crate::seeds::for_seeds;

fn any_commands(rng: &mut Rng, count: usize) -> Vec<u8> {
    let command = |_| {
        let words: Vec<_> = (0..rng.usize(..4)).map(|_| awkward_text(rng)).collect();
        redis::cmd("ECHO").arg(words).get_packed_command()
    };
    (0..count).flat_map(command).collect()
}

fn message(first_line: &str, body: &[u8]) -> Vec<u8> {
    [format!("{first_line}\r\ncontent-length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

/// Whether it is nothing but arrays of bulk strings, with lengths in plain digits.
fn is_commands(mut bytes: &[u8]) -> bool {
    fn length(bytes: &mut &[u8], kind: u8) -> Option<usize> {
        let digits =
            bytes.strip_prefix(&[kind])?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let length = str::from_utf8(&bytes[1..=digits]).ok()?.parse().ok()?;
        *bytes = bytes[1 + digits..].strip_prefix(b"\r\n")?;
        Some(length)
    }
    fn command(bytes: &mut &[u8]) -> Option<()> {
        for _ in 0..length(bytes, b'*').filter(|words| *words > 0)? {
            let size = length(bytes, b'$')?;
            *bytes = bytes.get(size..)?.strip_prefix(b"\r\n")?;
        }
        Some(())
    }
    while command(&mut bytes).is_some() {
        if bytes.is_empty() {
            return true;
        }
    }
    false
}

#[test]
fn messages_cross_whole_however_they_are_cut() {
    for_seeds(500, |mut rng| {
        let mut bridge = Bridge::default();
        for _ in 0..3 {
            let count = rng.usize(1..5);
            let commands = any_commands(&mut rng, count);
            let request = message("POST / HTTP/1.1", &commands);
            let passed = pieces(&mut rng, &request)
                .into_iter()
                .map(|piece| bridge.on_request_bytes(piece.into()));
            assert_eq!(passed.filter_map(Result::unwrap).collect::<Vec<_>>(), [commands]);

            let replies: Vec<_> = (0..count).flat_map(|_| any_reply(&mut rng, 3)).collect();
            let passed = pieces(&mut rng, &replies)
                .into_iter()
                .map(|piece| bridge.on_reply_bytes(piece.into()));
            assert_eq!(
                passed.filter_map(Result::unwrap).collect::<Vec<_>>(),
                [message("HTTP/1.1 200 OK", &replies)]
            );
        }
    });
}

#[test]
fn nothing_malformed_reaches_the_redis_proxy() {
    for_seeds(5000, |mut rng| {
        let commands = any_commands(&mut rng, 2);
        let request = match rng.bool() {
            true => message("POST / HTTP/1.1", &garble(&mut rng, &commands)),
            false => garble(&mut rng, &message("POST / HTTP/1.1", &commands)),
        };
        let mut bridge = Bridge::default();
        let passed = pieces(&mut rng, &request)
            .into_iter()
            .map(|piece| bridge.on_request_bytes(piece.into()));
        for commands in passed.map_while(Result::ok).flatten().collect::<Vec<_>>() {
            assert!(is_commands(&commands), "{}", commands.escape_ascii());
        }
    });
}

#[test]
fn a_damaged_reply_is_passed_on_unchanged_or_not_at_all() {
    for_seeds(3000, |mut rng| {
        let mut bridge = Bridge::default();
        bridge.on_request_bytes(message("POST / HTTP/1.1", &any_commands(&mut rng, 1))).unwrap();
        let reply = any_reply(&mut rng, 3);
        let damaged = garble(&mut rng, &reply);
        if let Ok(Some(response)) = bridge.on_reply_bytes(damaged.clone()) {
            assert_eq!(response, message("HTTP/1.1 200 OK", &damaged));
        }
    });
}
