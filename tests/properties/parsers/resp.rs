//! RESP, against the `redis` crate.

use bytes::Bytes;
use fastrand::Rng;
use weir_core::redis::resp::{self, Fault, Value};

use super::input::{awkward_text, garble};
use crate::seeds::{Draw, for_seeds};

/// Any reply, nested up to `depth` deep.
pub fn any_reply(rng: &mut Rng, depth: usize) -> Vec<u8> {
    let text = awkward_text(rng);
    let line = match rng.u8(..if depth == 0 { 5 } else { 8 }) {
        0 => rng.pick(&["$-1", "*-1"]).to_owned(),
        1 => format!(":{}", rng.pick(&[0, -1, 7, i64::MIN, i64::MAX])),
        2 => format!("+{}", text.replace(['\r', '\n'], "")),
        3 => {
            rng.pick(&["-ERR no", "-upstream failure", "-NOSCRIPT No matching script."]).to_owned()
        }
        4 => format!("${}\r\n{text}", text.len()),
        _ => {
            let members: Vec<_> = (0..rng.usize(..4)).map(|_| any_reply(rng, depth - 1)).collect();
            return [format!("*{}\r\n", members.len()).into_bytes(), members.concat()].concat();
        }
    };
    format!("{line}\r\n").into()
}

fn agree(ours: &Value, theirs: &redis::Value) -> bool {
    use redis::Value as Theirs;
    match (ours, theirs) {
        (Value::Nil, Theirs::Nil) | (Value::Error(_), Theirs::ServerError(_)) => true,
        (Value::Integer(ours), Theirs::Int(theirs)) => ours == theirs,
        (Value::Bytes(ours), Theirs::BulkString(theirs)) => ours == theirs,
        (Value::Bytes(ours), Theirs::SimpleString(theirs)) => ours == theirs,
        (Value::Bytes(ours), Theirs::Okay) => ours == "OK",
        (Value::Array(ours), Theirs::Array(theirs)) => {
            ours.len() == theirs.len()
                && ours.iter().zip(theirs).all(|(ours, theirs)| agree(ours, theirs))
        }
        _ => false,
    }
}

#[test]
fn replies_are_read_as_the_redis_crate_reads_them() {
    for_seeds(3000, |mut rng| {
        let reply = Bytes::from(any_reply(&mut rng, 8));
        let (ours, theirs) =
            (resp::decode_all(&reply).unwrap(), redis::parse_redis_value(&reply).unwrap());
        assert!(ours.len() == 1 && agree(&ours[0], &theirs), "{reply:?}");
        let cut = reply.slice(..rng.usize(1..reply.len()));
        assert_eq!(resp::decode_all(&cut), Err(Fault::Incomplete), "{cut:?}");

        // The crate takes simple strings and errors only as UTF-8.
        let damaged = Bytes::from(garble(&mut rng, &reply));
        if let (Ok([ours, ..]), Ok(_)) =
            (resp::decode_all(&damaged).as_deref(), str::from_utf8(&damaged))
        {
            assert!(
                redis::parse_redis_value(&damaged).is_ok_and(|theirs| agree(ours, &theirs)),
                "{damaged:?}"
            );
        }
    });
}

#[test]
fn commands_are_written_as_the_redis_crate_writes_them() {
    for_seeds(500, |mut rng| {
        let words: Vec<_> = (0..rng.usize(1..20)).map(|_| garble(&mut rng, b"word")).collect();
        let (mut ours, mut theirs) = (Vec::new(), redis::Cmd::new());
        resp::put_array(&mut ours, words.len());
        for word in &words {
            resp::put_bulk(&mut ours, word);
            theirs.arg(word);
        }
        assert_eq!(ours, theirs.get_packed_command());
    });
}
