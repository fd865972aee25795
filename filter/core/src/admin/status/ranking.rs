//! The fleet's busiest subjects or URLs in this minute and the last. Each worker counts, and writes behind.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::sketch::Sketch;
use crate::admin::shared::{Shared, key};
use crate::config::Name;
use crate::redis::{Client, Command, RedisError, Script, Value};
use crate::runtime::Runtime;

/// The most that one worker reports at a time.
const REPORTED: usize = 64;
const KEPT: usize = 256;
const LIFE_SECONDS: &[u8] = b"130";

pub struct Ranking {
    runtime: Rc<Runtime>,
    unreported: RefCell<Sketch>,
    store: Store,
}

enum Store {
    Redis {
        client: Rc<Client>,
        prefix: String,
        add: Script,
        read: Script,
    },
    /// By the minute.
    Process(Shared<BTreeMap<u64, Sketch>>),
}

impl Ranking {
    pub fn new(
        runtime: &Rc<Runtime>,
        namespace: &Name,
        name: &str,
        client: Option<&Rc<Client>>,
    ) -> Self {
        let store = match client {
            Some(client) => Store::Redis {
                client: client.clone(),
                prefix: key(namespace, format_args!("{{{name}}}")),
                add: Script::new(include_str!("../../../../../lua/admin/hot_add.lua")),
                read: Script::new(include_str!("../../../../../lua/admin/hot_read.lua")),
            },
            None => Store::Process(Shared::new(runtime, namespace, name)),
        };
        Self { runtime: runtime.clone(), unreported: RefCell::default(), store }
    }

    pub fn add(&self, item: String, weight: u64) {
        self.unreported.borrow_mut().add(item, weight);
    }

    pub fn has_news(&self) -> bool {
        !self.unreported.borrow().is_empty()
    }

    /// Counts that Redis does not take are dropped.
    pub async fn report(&self) {
        let (counts, minute) = (self.unreported.take().into_top(REPORTED), self.minute());
        match &self.store {
            _ if counts.is_empty() => {}
            Store::Process(minutes) => minutes.update(|minutes| {
                minutes.retain(|kept, _| kept.abs_diff(minute) <= 1);
                minutes.entry(minute).or_default().extend(counts.iter().cloned());
            }),
            Store::Redis { client, prefix, add, .. } => {
                let (worker, serial) =
                    (hex::encode(self.runtime.nonce()), self.runtime.next_serial().to_string());
                let keys = [format!("{prefix}:{minute}"), format!("{prefix}:{worker}")];
                let counts = counts.into_iter().flat_map(|(item, count)| [item, count.to_string()]);
                let (kept, counts) = (KEPT.to_string(), counts.collect::<Vec<_>>());
                let mut arguments = vec![serial.as_bytes(), kept.as_bytes(), LIFE_SECONDS];
                arguments.extend(counts.iter().map(String::as_bytes));
                let _ = client.eval(Command::new(add, &keys, &arguments), client.deadline()).await;
            }
        }
    }

    /// The most frequent first.
    pub async fn read(&self) -> Result<Vec<(String, u64)>, RedisError> {
        self.report().await;
        let minutes = [self.minute().saturating_sub(1), self.minute()];
        let mut both = Sketch::default();
        match &self.store {
            Store::Process(shared) => {
                let recent =
                    shared.get().into_iter().filter(|(minute, _)| minutes.contains(minute));
                both.extend(recent.flat_map(|(_, sketch)| sketch.into_top(KEPT)));
            }
            Store::Redis { client, prefix, read, .. } => {
                let keys = minutes.map(|minute| format!("{prefix}:{minute}"));
                let reply = client.eval(Command::new(read, &keys, &[]), client.deadline()).await?;
                both.extend(reply.as_array().ok_or(RedisError::BadReply)?.iter().filter_map(count));
            }
        }
        Ok(both.into_top(KEPT))
    }

    fn minute(&self) -> u64 {
        self.runtime.wall_clock().as_micros() / 60_000_000
    }
}

fn count(pair: &Value) -> Option<(String, u64)> {
    let [Value::Bytes(item), Value::Integer(count)] = pair.as_array()? else { return None };
    Some((String::from_utf8_lossy(item).into_owned(), u64::try_from(*count).ok()?))
}
