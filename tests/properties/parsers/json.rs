//! The streaming JSON scanner, against serde_json.

use fastrand::Rng;
use serde_json::{Value as Json, json};
use weir_core::json_scan::{Found, Pointer, Scanner};

use super::input::{awkward_text, garble, pieces, pointers};
use crate::seeds::{Draw, for_seeds};

const KEYS: [&str; 7] = ["a", "b", "0", "1", "a/b", "~", "\"é\\"];

pub fn any_json(rng: &mut Rng, depth: usize) -> Json {
    match rng.u8(if depth == 0 { 0..4 } else { 2..8 }) {
        0 => rng.pick(&[Json::Null, json!(true), json!(false)]),
        1 => rng.pick(&[json!(0), json!(-7), json!(2.5), json!(u64::MAX)]),
        2 => json!(awkward_text(rng)),
        3 => json!(r#"{"a":1,"b":[2]}"#),
        4 | 5 => (0..rng.usize(..4)).map(|_| any_json(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..4)).map(|_| (rng.pick(&KEYS), any_json(rng, depth - 1))).collect(),
    }
}

fn scan(pointer: &str, pieces: &[&[u8]]) -> Vec<Found> {
    let (mut scanner, mut all) = (Scanner::new(Pointer::parse(pointer).0.into()), Vec::new());
    pieces.iter().for_each(|piece| scanner.feed(piece, &mut |found| all.push(found)));
    all
}

#[test]
fn the_scanner_finds_what_serde_json_finds() {
    for_seeds(3000, |mut rng| {
        let [document, other] =
            [(); 2].map(|()| json!({"a": any_json(&mut rng, 4), "b": any_json(&mut rng, 2)}));
        let pointer = rng.pick(&[pointers(&document), pointers(&other)].concat());
        let expected = match document.pointer(&pointer) {
            None | Some(Json::Null) => None,
            Some(Json::Array(_) | Json::Object(_)) => Some(Found::Unreadable),
            Some(Json::String(text)) => Some(Found::Text(text.clone())),
            Some(scalar) => Some(Found::Text(scalar.to_string())),
        };
        let text = rng.pick(&[format!("{document}"), format!("{document:#}")]);
        let text = if rng.bool() { text.replace('é', r"\u00e9") } else { text };
        assert_eq!(
            scan(&pointer, &pieces(&mut rng, text.as_bytes())),
            expected.as_slice(),
            "{pointer} in {text}"
        );

        let damaged = garble(&mut rng, text.as_bytes());
        assert_eq!(scan(&pointer, &pieces(&mut rng, &damaged)), scan(&pointer, &[&damaged]));
    });
}
