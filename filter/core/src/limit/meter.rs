//! Reads a request's true cost from its response, as that streams past.

use std::borrow::Cow;

use super::charge_builder::amount;
use crate::config::{Count, ResponseSource, Settle};
use crate::http::Headers;
use crate::json_scan::{Found, Scanner};

pub struct Meter {
    sum: bool,
    /// For each place in `settle.from`, the last figure seen there.
    figures: Vec<(Option<u64>, Option<Scanner<'static>>)>,
    /// `None` unless the body is server-sent events.
    line: Option<Line>,
}

/// Where in a line of an event stream the last byte was.
#[derive(Clone, Copy)]
enum Line {
    /// This much of `data:` has been read. After a carriage return, a line feed is the same line end.
    Start {
        matched: usize,
        after_return: bool,
    },
    Data,
    Other,
}

impl Meter {
    /// `content_length` replaces that header's value.
    pub fn new(settle: &Settle, headers: &Headers, content_length: Option<u64>) -> Self {
        let is_plain = headers.is_identity_encoded();
        let figures = settle.from.iter().map(|source| match source {
            ResponseSource::Header(name) => {
                let known = content_length.filter(|_| name == "content-length");
                (known.or_else(|| headers.get(name).and_then(amount)), None)
            }
            ResponseSource::Body(pointer) => {
                (None, is_plain.then(|| Scanner::new(Cow::Owned(pointer.0.clone()))))
            }
        });
        Self {
            sum: settle.sum,
            figures: figures.collect(),
            line: headers.has_content_type("text/event-stream").then_some(Line::NEW),
        }
    }

    /// A trailer replaces the header of the same name. `settle` is the one given to `new`.
    pub fn read_trailers(&mut self, settle: &Settle, trailers: &Headers) {
        for (source, (figure, _)) in settle.from.iter().zip(&mut self.figures) {
            if let ResponseSource::Header(name) = source {
                *figure = trailers.get(name).and_then(amount).or(*figure);
            }
        }
    }

    pub fn reads_body(&self) -> bool {
        let mut figures = self.figures.iter();
        let deciding =
            figures.find(|(figure, scanner)| scanner.is_some() || (figure.is_some() && !self.sum));
        deciding.is_some_and(|(_, scanner)| scanner.is_some())
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        let Some(mut line) = self.line else { return self.scan(bytes) };
        while let Some((&byte, rest)) = bytes.split_first() {
            let mut rest = rest;
            line = match (line, byte) {
                (Line::Start { matched: 0, after_return: true }, b'\n') => Line::NEW,
                (_, b'\r' | b'\n') => {
                    self.scan(b"\n");
                    if matches!(line, Line::Start { matched: 0, .. }) {
                        self.figures
                            .iter_mut()
                            .filter_map(|(_, scanner)| scanner.as_mut())
                            .for_each(Scanner::reset);
                    }
                    Line::Start { matched: 0, after_return: byte == b'\r' }
                }
                (Line::Start { matched: 4, .. }, b':') => Line::Data,
                (Line::Start { matched, .. }, _) if b"data".get(matched) == Some(&byte) => {
                    Line::Start { matched: matched + 1, after_return: false }
                }
                (Line::Start { .. }, _) => Line::Other,
                (Line::Data | Line::Other, _) => {
                    let end = memchr::memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len());
                    let text;
                    (text, rest) = bytes.split_at_checked(end).unwrap_or_default();
                    if matches!(line, Line::Data) {
                        self.scan(text);
                    }
                    line
                }
            };
            bytes = rest;
        }
        self.line = Some(line);
    }

    fn scan(&mut self, bytes: &[u8]) {
        for (figure, scanner) in &mut self.figures {
            let Some(scanner) = scanner else { continue };
            scanner.feed(bytes, &mut |found| {
                if let Found::Text(text) = found {
                    *figure = amount(text.as_bytes()).or(*figure);
                }
            });
        }
    }

    /// The cost that the response has stated so far.
    pub fn stated_cost(&self) -> Option<u64> {
        let mut figures = self.figures.iter().filter_map(|(figure, _)| *figure);
        let figure = if self.sum { figures.reduce(u64::saturating_add) } else { figures.next() };
        figure.map(|figure| figure.min(Count::MAX))
    }
}

impl Line {
    const NEW: Self = Self::Start { matched: 0, after_return: false };
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test;

    fn meter(settle: serde_json::Value, headers: &[(&str, &str)]) -> Meter {
        Meter::new(
            &serde_json::from_value(settle).unwrap(),
            &headers.iter().copied().collect(),
            None,
        )
    }

    #[test]
    fn events_give_the_same_cost_however_they_are_cut_and_their_lines_end() {
        let events = ": {\"in\":900}\n\nevent: start\ndata: {\"in\":7,\"out\":1}\n\ndata: {\"broken\n\n\
                      data:{\"text\":\"\\\"out\\\":500\",\ndata: \"out\":12}\n\ndatabase: {\"out\":3}\n\ndata: [DONE]\n\n";
        let settle = json!({"from": ["response_body:/in", "response_body:/out"], "sum": true});
        for ending in ["\n", "\r\n", "\r"] {
            let events = events.replace('\n', ending);
            for size in 1..events.len() {
                let mut meter = meter(settle.clone(), &[("content-type", "text/event-stream")]);
                events.as_bytes().chunks(size).for_each(|chunk| meter.feed(chunk));
                assert_eq!(meter.stated_cost(), Some(19), "{ending:?} in {size}s");
            }
        }
    }
}
