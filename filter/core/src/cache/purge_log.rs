//! A worker's copy of the fleet's log of tag and prefix purges.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use serde::{Deserialize, Serialize};

use super::purges::{Effect, Purge, Purges, Target};
use super::store::{decimal, hex};
use super::url::Url;
use crate::redis::{Client, Command, RedisError, Script, Value};
use crate::time::Instant;

/// Every read renews it.
const TTL_MS: u64 = 7 * 86_400_000;
/// Marks a member as a purge in this format.
const FORMAT: &[u8] = b"1";

/// A place in the log.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    epoch: u64,
    sequence: u64,
}

type Listener = oneshot::Sender<Result<(), RedisError>>;

pub struct PurgeLog {
    client: Rc<Client>,
    script: Script,
    key: String,
    epoch: Cell<u64>,
    purges: RefCell<Purges>,
    /// When the last whole read was sent, and the journal's last notice by then.
    read: Cell<Option<(Instant, u64)>>,
    /// Not empty while a read is under way.
    listeners: RefCell<Vec<Listener>>,
}

impl PurgeLog {
    pub fn new(client: &Rc<Client>, prefix: &str) -> Rc<Self> {
        Rc::new(Self {
            client: client.clone(),
            script: Script::new(include_str!("../../../../lua/cache/purge_log.lua")),
            key: format!("{prefix}:purges"),
            epoch: Cell::new(0),
            purges: RefCell::default(),
            read: Cell::new(None),
            listeners: RefCell::default(),
        })
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { epoch: self.epoch.get(), sequence: self.purges.borrow().latest() }
    }

    pub fn knows_epoch(&self, stamp: Stamp) -> bool {
        stamp.epoch == self.epoch.get()
    }

    pub fn effect(&self, stamp: Stamp, url: &Url, tags: &[Target]) -> Effect {
        if self.knows_epoch(stamp) {
            self.purges.borrow().effect(stamp.sequence, url, tags)
        } else {
            Effect::Gone
        }
    }

    /// Brings the copy up to the time `not_before` and to the journal's `notice`. Returns the time that it reaches.
    pub async fn catch_up(
        self: &Rc<Self>,
        not_before: Instant,
        notice: u64,
        deadline: Instant,
    ) -> Result<Instant, RedisError> {
        let runtime = &self.client.runtime;
        loop {
            if let Some((sent, _)) =
                self.read.get().filter(|read| read.0 >= not_before && read.1 >= notice)
            {
                return Ok(sent);
            }
            let (listener, outcome) = oneshot::channel();
            self.listeners.borrow_mut().push(listener);
            if self.listeners.borrow().len() == 1 {
                let log = self.clone();
                runtime.spawn(async move {
                    let outcome = log.read_all(notice).await;
                    log.listeners
                        .take()
                        .into_iter()
                        .for_each(|listener| drop(listener.send(outcome.clone())));
                });
            }
            runtime
                .timeout_at(deadline, outcome)
                .await
                .and_then(Result::ok)
                .ok_or(RedisError::Timeout)??;
        }
    }

    pub async fn append(&self, purges: &[Purge], deadline: Instant) -> Result<(), RedisError> {
        if purges.is_empty() {
            return Ok(());
        }
        let member = |purge| [FORMAT, &postcard::to_allocvec(purge).unwrap_or_default()].concat();
        let members: Vec<_> = purges.iter().map(member).collect();
        self.run(b"append", &members, deadline).await.map(drop)
    }

    async fn read_all(&self, notice: u64) -> Result<(), RedisError> {
        let deadline = self.client.deadline();
        loop {
            let (sent, Stamp { epoch, sequence }) = (self.client.runtime.now(), self.stamp());
            let page =
                self.run(b"read", &[hex(epoch).to_vec(), decimal(sequence)], deadline).await?;
            if !self.take_in(&page).ok_or(RedisError::BadReply)? {
                self.read.set(Some((sent, notice)));
                return Ok(());
            }
        }
    }

    /// Returns whether there is another page.
    fn take_in(&self, page: &Value) -> Option<bool> {
        let [epoch, floor, time, has_more, members] = page.as_array()? else { return None };
        let number = |value: &Value| u64::try_from(value.as_integer()?).ok();
        let epoch = u64::from_str_radix(str::from_utf8(epoch.as_bytes()?).ok()?, 16).ok()?;
        let mut purges = self.purges.borrow_mut();
        if self.epoch.replace(epoch) != epoch {
            *purges = Purges::default();
            self.read.set(None);
        }
        purges.forget_through(number(floor)?);
        for [member, sequence] in members.as_array()?.as_chunks().0 {
            let sequence = number(sequence)?;
            let ago = Duration::from_micros(number(time)?.saturating_sub(sequence));
            match member
                .as_bytes()?
                .strip_prefix(FORMAT)
                .and_then(|purge| postcard::from_bytes(purge).ok())
            {
                Some(purge) => purges.record(sequence, purge, self.client.runtime.now() - ago),
                // A purge that cannot be read may have been of anything.
                None => purges.forget_through(sequence),
            }
        }
        Some(number(has_more)? == 1)
    }

    async fn run(
        &self,
        operation: &[u8],
        rest: &[Vec<u8>],
        deadline: Instant,
    ) -> Result<Value, RedisError> {
        let (new_epoch, ttl) = (hex(self.client.runtime.random()), decimal(TTL_MS));
        let arguments: Vec<&[u8]> = [&new_epoch, &ttl[..], operation]
            .into_iter()
            .chain(rest.iter().map(Vec::as_slice))
            .collect();
        self.client.eval(Command::new(&self.script, &[&self.key], &arguments), deadline).await
    }
}
