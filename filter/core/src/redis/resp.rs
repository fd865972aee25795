//! RESP2, with bounds on nesting and on what a length may claim.

use bytes::Bytes;

const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Nil,
    Integer(i64),
    /// A simple or bulk string. It keeps the whole batch's reply alive, so copy what is to be kept.
    Bytes(Bytes),
    Error(String),
    Array(Vec<Value>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Incomplete,
    Malformed,
}

/// The smallest unit: a scalar, or the announcement of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Nil,
    Integer(i64),
    Simple(&'a [u8]),
    Bulk(&'a [u8]),
    Error(&'a [u8]),
    Array(usize),
}

/// Takes one token off the front of `input`, which is left as it was on a fault.
pub fn next_token<'a>(input: &mut &'a [u8]) -> Result<Token<'a>, Fault> {
    let end = memchr::memchr(b'\n', input).ok_or(Fault::Incomplete)?;
    let (line, mut rest) = input.split_at_checked(end + 1).ok_or(Fault::Incomplete)?;
    let (kind, text) =
        line.strip_suffix(b"\r\n").and_then(<[u8]>::split_first).ok_or(Fault::Malformed)?;
    let length = || {
        number::<u32>(text).map(|length| length as usize).and_then(|length| {
            if text.starts_with(b"+") { Err(Fault::Malformed) } else { Ok(length) }
        })
    };
    let token = match kind {
        b'+' => Token::Simple(text),
        b'-' => Token::Error(text),
        b':' => Token::Integer(number(text)?),
        b'$' | b'*' if text == b"-1" => Token::Nil,
        b'*' => Token::Array(length()?),
        b'$' => {
            let (bulk, after) = rest.split_at_checked(length()?).ok_or(Fault::Incomplete)?;
            let (ending, after) = after.split_first_chunk().ok_or(Fault::Incomplete)?;
            rest = after;
            (ending == b"\r\n").then_some(Token::Bulk(bulk)).ok_or(Fault::Malformed)?
        }
        _ => return Err(Fault::Malformed),
    };
    *input = rest;
    Ok(token)
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Result<T, Fault> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Fault::Malformed)
}

/// All the values in `reply`.
pub fn decode_all(reply: &Bytes) -> Result<Vec<Value>, Fault> {
    let (mut input, mut values) = (&**reply, Vec::new());
    while !input.is_empty() {
        values.push(decode(reply, &mut input, 0)?);
    }
    Ok(values)
}

fn decode(reply: &Bytes, input: &mut &[u8], depth: usize) -> Result<Value, Fault> {
    Ok(match next_token(input)? {
        Token::Nil => Value::Nil,
        Token::Integer(number) => Value::Integer(number),
        Token::Simple(text) | Token::Bulk(text) => Value::Bytes(reply.slice_ref(text)),
        Token::Error(text) => Value::Error(String::from_utf8_lossy(text).into_owned()),
        Token::Array(_) if depth == MAX_DEPTH => return Err(Fault::Malformed),
        Token::Array(length) => Value::Array(
            (0..length).map(|_| decode(reply, input, depth + 1)).collect::<Result<_, _>>()?,
        ),
    })
}

pub fn put_array(out: &mut Vec<u8>, length: usize) {
    put_length(out, b'*', length);
}

pub fn put_bulk(out: &mut Vec<u8>, bulk: &[u8]) {
    out.reserve(bulk.len() + 16);
    put_length(out, b'$', bulk.len());
    out.extend_from_slice(bulk);
    out.extend_from_slice(b"\r\n");
}

fn put_length(out: &mut Vec<u8>, kind: u8, length: usize) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    out.extend_from_slice(b"\r\n");
}

impl Value {
    pub fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(*number) } else { None }
    }

    pub fn as_bytes(&self) -> Option<&Bytes> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn as_array(&self) -> Option<&[Value]> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn every_kind_of_value_is_read() {
        let reply = Bytes::from_static(b"+OK\r\n-ERR no\r\n*3\r\n:-7\r\n$-1\r\n$4\r\na\r\nb\r\n");
        let array =
            Value::Array(vec![Value::Integer(-7), Value::Nil, Value::Bytes("a\r\nb".into())]);
        assert_eq!(
            decode_all(&reply),
            Ok(vec![Value::Bytes("OK".into()), Value::Error("ERR no".into()), array])
        );
    }

    #[test]
    fn a_claimed_length_allocates_nothing_and_nesting_is_bounded() {
        assert_eq!(decode_all(&"*4294967295\r\n".into()), Err(Fault::Incomplete));
        assert_eq!(decode_all(&"$4294967295\r\nab\r\n".into()), Err(Fault::Incomplete));
        assert_eq!(decode_all(&"*1\r\n".repeat(100).into()), Err(Fault::Malformed));
        assert_eq!(decode_all(&"$1\r\nabc\r\n".into()), Err(Fault::Malformed));
    }
}
