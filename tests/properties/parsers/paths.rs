//! Path normalisation.

use fastrand::Rng;
use weir_core::http::path::normalise;

use super::input::garble;
use crate::seeds::{Draw, for_seeds};

/// Another way to write `/segment`.
fn respell(rng: &mut Rng, segment: &str) -> String {
    let detour = rng.pick(&["", "", "/", "/.", "/%2e", "/x/..", "/x/%2E.;y", "/x/y/../.."]);
    let slash = rng.pick(&["/", "/", "%2f", "\\", "%5C"]);
    let escape = |byte: u8| match rng.u8(..4) {
        0 => format!("%{byte:02x}"),
        1 => format!("%{byte:02X}"),
        _ => char::from(byte).into(),
    };
    let segment: String = segment.bytes().map(escape).collect();
    format!("{detour}{slash}{segment}{}", rng.pick(&["", "", ";", ";v=1"]))
}

#[test]
fn every_spelling_of_a_path_has_its_one_normal_form() {
    for_seeds(5000, |mut rng| {
        let segments: Vec<_> = (0..rng.usize(1..5))
            .map(|_| rng.pick(&["login", "A", "v1.2", "...", ".x", "a+b"]))
            .collect();
        let spelling: String = segments.iter().map(|segment| respell(&mut rng, segment)).collect();
        assert_eq!(
            normalise(spelling.as_bytes()),
            format!("/{}", segments.join("/")),
            "{spelling}"
        );

        let damaged = garble(&mut rng, spelling.as_bytes());
        let normal = normalise(&damaged);
        let is_normal = normal.starts_with('/')
            && normal.bytes().all(|byte| byte.is_ascii_graphic() && !b"\\;?#".contains(&byte))
            && !normal.contains("//")
            && !normal.split('/').any(|segment| segment == "." || segment == "..");
        assert!(is_normal, "{} gave {normal}", damaged.escape_ascii());
        assert_eq!(normalise(normal.as_bytes()), normal);
    });
}
