//! Requests at a steady rate, each of them recorded.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, oneshot};
use tokio::task::{JoinHandle, JoinSet};

use super::{Call, Connection, Error, History, RUNTIME, Record, Response};
use crate::{PATIENCE, poll};

/// A request that is due waits while this many are unanswered.
const MAX_IN_FLIGHT: usize = 512;

/// From [`Call::steadily`]. It ends when it is stopped or dropped, and by itself after three minutes.
#[must_use = "dropping it ends the traffic"]
pub struct Steady {
    shared: Arc<Shared>,
    stop: oneshot::Sender<()>,
    pacer: JoinHandle<()>,
}

struct Shared {
    call: Call,
    /// The idle connections to each gateway.
    idle: Vec<Mutex<Vec<Connection>>>,
    records: Mutex<Vec<Record>>,
}

impl Steady {
    pub(super) fn start(call: Call, gateways: usize, per_second: u32) -> Self {
        let idle = (0..gateways).map(|_| Mutex::default()).collect();
        let shared = Arc::new(Shared { call, idle, records: Mutex::default() });
        let (stop, stopped) = oneshot::channel();
        Self { pacer: RUNTIME.spawn(pace(shared.clone(), per_second, stopped)), shared, stop }
    }

    /// Waits for `count` requests that are sent from now on and satisfy `holds`, with none between them that
    /// does not. Gives the time at which the first of them was sent.
    #[track_caller]
    pub fn wait_for_run(
        &self,
        what: &str,
        count: usize,
        holds: impl Fn(&Record) -> bool,
    ) -> Instant {
        let since = Instant::now();
        poll(what, || {
            let records = self.shared.records.lock().unwrap();
            let mut recent: Vec<_> = records.iter().filter(|record| record.sent >= since).collect();
            recent.sort_by_key(|record| record.index);
            let mut runs = recent.chunk_by(|a, b| a.index + 1 == b.index && holds(a) && holds(b));
            runs.find(|run| run.len() >= count && holds(run[0])).map(|run| run[0].sent)
        })
    }

    /// Sends no more, and waits for those under way. Fails the test if one hangs.
    #[track_caller]
    pub fn stop(self) -> History {
        drop(self.stop);
        RUNTIME.block_on(self.pacer).expect("a request hung");
        History::new(std::mem::take(&mut self.shared.records.lock().unwrap()))
    }
}

async fn pace(shared: Arc<Shared>, per_second: u32, mut stopped: oneshot::Receiver<()>) {
    let (room, mut requests) = (Arc::new(Semaphore::new(MAX_IN_FLIGHT)), JoinSet::new());
    let mut ticks = tokio::time::interval(Duration::from_secs(1) / per_second);
    for index in 0..(PATIENCE * 3).as_secs() as usize * per_second as usize {
        ticks.tick().await;
        let place = room.clone().acquire_owned().await.unwrap();
        if stopped.try_recv() == Err(oneshot::error::TryRecvError::Closed) {
            break;
        }
        let shared = shared.clone();
        requests.spawn(async move {
            let sent = Instant::now();
            let outcome =
                tokio::time::timeout(PATIENCE, shared.send(index)).await.expect("a request hung");
            let outcome = outcome.map_err(|error| format!("{error:?}"));
            shared.records.lock().unwrap().push(Record {
                index,
                sent,
                answered: Instant::now(),
                outcome,
            });
            drop(place);
        });
    }
    requests.join_all().await;
}

impl Shared {
    async fn send(&self, index: usize) -> Result<Response, Error> {
        let gateway = index % self.idle.len();
        let (call, idle) = (self.call.nth(index).gateway(gateway), &self.idle[gateway]);
        let kept = std::iter::from_fn(|| idle.lock().unwrap().pop()).find(|kept| !kept.is_closed());
        let connection = match kept {
            Some(connection) => connection,
            None => call.dial().await?,
        };
        let response = call.on(&connection).exchange(None).await?.read_to_end().await?;
        if response.header("connection") != Some("close") {
            idle.lock().unwrap().push(connection);
        }
        Ok(response)
    }
}
