//! Turns HTTP requests into RESP for Envoy's redis_proxy, and its replies back into HTTP.
//!
//! A request's body is a series of commands, and the response's body is their replies.

use std::mem;

use crate::redis::resp::{Fault, Token, next_token};

const MAX_HEAD: usize = 8 << 10;
const MAX_HEADERS: usize = 32;
const MAX_BODY: usize = 128 << 20;

/// One connection. After an error it must be closed.
#[derive(Default)]
pub struct Bridge {
    request: Vec<u8>,
    reply: Vec<u8>,
    /// How much of `reply` is whole tokens.
    scanned: usize,
    /// The values, nested ones included, that are known to be still to come.
    owed: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ProtocolError(pub &'static str);

impl Bridge {
    /// Takes bytes of a request. Once it is whole, returns its commands.
    pub fn on_request_bytes(&mut self, bytes: Vec<u8>) -> Result<Option<Vec<u8>>, ProtocolError> {
        if self.owed > 0 {
            return Err(ProtocolError("a request came before the last was answered"));
        }
        append(&mut self.request, bytes);
        let Some((head, length)) = parse_head(&self.request)? else { return Ok(None) };
        if self.request.len() < head + length {
            return Ok(None);
        }
        let mut commands = mem::take(&mut self.request);
        commands.drain(..head);
        // Malformed RESP can crash redis_proxy.
        let count = count_commands(&commands).filter(|_| commands.len() == length);
        self.owed = count.ok_or(ProtocolError("the body is not a series of Redis commands"))?;
        Ok(Some(commands))
    }

    /// Takes bytes from redis_proxy. Once every command has its reply, returns the HTTP response.
    pub fn on_reply_bytes(&mut self, bytes: Vec<u8>) -> Result<Option<Vec<u8>>, ProtocolError> {
        append(&mut self.reply, bytes);
        if self.reply.len() > MAX_BODY {
            return Err(ProtocolError("the replies are too large"));
        }
        let mut unread = self.reply.get(self.scanned..).unwrap_or_default();
        while !unread.is_empty() {
            let members = match next_token(&mut unread) {
                Err(Fault::Incomplete) => break,
                Err(Fault::Malformed) => return Err(ProtocolError("a reply is not RESP2")),
                Ok(Token::Array(members)) => members,
                Ok(_) => 0,
            };
            self.owed = self
                .owed
                .checked_sub(1)
                .ok_or(ProtocolError("a reply came unasked"))?
                .saturating_add(members);
        }
        self.scanned = self.reply.len() - unread.len();
        if self.owed > 0 || self.reply.is_empty() {
            return Ok(None);
        }
        let reply = mem::take(self).reply;
        let mut length = itoa::Buffer::new();
        Ok(Some(
            [
                b"HTTP/1.1 200 OK\r\ncontent-length: ",
                length.format(reply.len()).as_bytes(),
                b"\r\n\r\n",
                &reply,
            ]
            .concat(),
        ))
    }
}

fn append(buffer: &mut Vec<u8>, bytes: Vec<u8>) {
    if buffer.is_empty() { *buffer = bytes } else { buffer.extend_from_slice(&bytes) }
}

/// The lengths of the head and of the body.
fn parse_head(bytes: &[u8]) -> Result<Option<(usize, usize)>, ProtocolError> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Partial) if bytes.len() <= MAX_HEAD => Ok(None),
        Ok(httparse::Status::Complete(head)) => {
            let field = request
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case("content-length"));
            let length = field
                .and_then(|field| str::from_utf8(field.value).ok()?.parse().ok())
                .filter(|length| *length <= MAX_BODY);
            length
                .map(|length| Some((head, length)))
                .ok_or(ProtocolError("the request has no acceptable Content-Length"))
        }
        _ => Err(ProtocolError("the request is not HTTP/1.1")),
    }
}

/// `None` unless there are one or more arrays of bulk strings, and nothing else.
fn count_commands(mut body: &[u8]) -> Option<usize> {
    let mut count = 0;
    while count == 0 || !body.is_empty() {
        let Ok(Token::Array(words @ 1..)) = next_token(&mut body) else { return None };
        (0..words).all(|_| matches!(next_token(&mut body), Ok(Token::Bulk(_)))).then_some(())?;
        count += 1;
    }
    Some(count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    const TWO_COMMANDS: &str = "*1\r\n$4\r\nPING\r\n*2\r\n$3\r\nGET\r\n$1\r\nk\r\n";

    fn post(body: &str) -> Vec<u8> {
        format!("POST / HTTP/1.1\r\nhost: weir\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .into_bytes()
    }

    #[test]
    fn requests_and_replies_may_arrive_in_pieces_of_any_size() {
        let replies = "+PONG\r\n*2\r\n$4\r\n\r\n\r\n\r\n*0\r\n";
        let response =
            format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{replies}", replies.len());
        let mut bridge = Bridge::default();
        for size in 1..100 {
            let commands: Vec<_> = post(TWO_COMMANDS)
                .chunks(size)
                .filter_map(|piece| bridge.on_request_bytes(piece.to_vec()).unwrap())
                .collect();
            assert_eq!(commands, [TWO_COMMANDS.as_bytes()]);
            let responses: Vec<_> = replies
                .as_bytes()
                .chunks(size)
                .filter_map(|piece| bridge.on_reply_bytes(piece.to_vec()).unwrap())
                .collect();
            assert_eq!(responses, [response.as_bytes()]);
        }
    }

    #[test]
    fn only_well_formed_commands_reach_the_proxy() {
        for body in [
            "",
            "PING\r\n",
            "*0\r\n",
            "*1\r\n:1\r\n",
            "*2\r\n$1\r\na\r\n",
            "*1\r\n*1\r\n$1\r\na\r\n",
            "*+1\r\n$1\r\na\r\n",
        ] {
            assert!(Bridge::default().on_request_bytes(post(body)).is_err(), "{body:?}");
        }
    }

    #[test]
    fn a_reply_that_nobody_asked_for_is_an_error() {
        assert!(Bridge::default().on_reply_bytes(b"+OK\r\n".to_vec()).is_err());
    }
}
