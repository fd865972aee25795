//! Turns a batch of operations into runs of `lua/limit`, and their replies into answers.
//!
//! The script's input is a flat list of numbers: the run's serial, its `not_after` and the timeout,
//! then for each operation a verb and four operands, followed by nine numbers for each of its charges.
//! Where several plans share the counter, seven more numbers follow, and six for each of the other plans.

use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use super::calendar::Edge;
use super::charge::{Charge, Likeness};
use super::plan::{Plan, PlanTag};
use super::ruling::Reading;
use super::subject::{CounterId, Key, Subject};
use crate::redis::{Batch, Client, Command, RedisError, Script, Value};
use crate::time::{Instant, UnixTime, micros};

macro_rules! module {
    ($name:literal) => {
        concat!("function(...)\n", include_str!(concat!("../../../../lua/limit/", $name)), "end\n")
    };
}

/// The modules stand in the order of `Algorithm`'s numbers.
pub const SOURCE: &str = concat!(
    concat!("local bucket = ", module!("bucket.lua")),
    concat!("local window = ", module!("window.lua")),
    concat!("local log = ", module!("log.lua")),
    concat!("local plans = ", module!("plans.lua")),
    concat!("local run = ", module!("run.lua")),
    "return run({ bucket, window, window, log, bucket, log }, plans)\n",
);

/// Makes the key of a counter's plan record from that of the counter.
pub const PLAN_RECORD_SUFFIX: &[u8] = b"p";

/// How long an adjustment is tried for.
pub const ADJUSTMENT_HORIZON: Duration = Duration::from_secs(10);
/// No call is in transit for longer.
const MAX_OVERHANG: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Operation {
    pub verb: Verb,
    /// All in one slot. Only `Take` and `Peek` have more than one.
    pub charges: SmallVec<[Charge; 1]>,
}

#[derive(Clone, Copy)]
pub enum Verb {
    /// Takes every charge or none, and up to `lease` times more.
    Take {
        lease: u64,
    },
    Peek,
    /// A `Peek` for an operator. The reading's `mark` is the tag of the latest request's plan.
    Inspect,
    /// Refunds or adds to a charge. A nonzero `once` keeps repeats from applying.
    Adjust {
        amount: i64,
        at: UnixTime,
        mark: i64,
        once: u64,
    },
    Grant(u64),
    Reset,
}

#[derive(Clone, Default)]
pub struct Answer {
    pub at: UnixTime,
    /// If granted, how many more requests and leased tokens the readings include.
    pub granted: Option<u64>,
    pub leased: u64,
    pub readings: SmallVec<[Reading; 1]>,
    /// The index of a charge whose counter had a TTL too short for its plan.
    pub short_ttl_index: Option<usize>,
}

/// Operations alike, which the script applies as one.
struct Group<'a> {
    operation: &'a Operation,
    /// Places in the batch.
    members: SmallVec<[usize; 2]>,
    /// The member that asked for the largest lease, and that lease.
    lessee: (usize, u64),
}

struct Run<'a> {
    serial: u64,
    not_after: UnixTime,
    /// How long after that a copy that was sent earlier could still run. The receipt must last as long.
    overhang: Duration,
    groups: &'a [Group<'a>],
}

type Answers = Vec<Result<Answer, RedisError>>;

pub async fn send(client: Rc<Client>, script: Script, batch: Batch<Operation>) -> Answers {
    let Batch { shard, items, deadline } = &batch;
    let is_standalone = client.is_standalone();
    let mut groups = group(items);
    if !is_standalone {
        groups.sort_by_cached_key(Group::tag);
    }
    let not_after = shard.clock.at(*deadline);
    let mut runs: Vec<_> = groups
        .chunk_by(|one, other| is_standalone || one.tag() == other.tag())
        .map(|groups| Run {
            serial: client.runtime.next_serial(),
            not_after,
            overhang: Duration::ZERO,
            groups,
        })
        .collect();

    let mut answers = vec![Err(RedisError::Timeout); items.len()];
    // A run that is refused in good time was sent with a wrong idea of Redis's clock.
    for _ in 0..2 {
        let commands: Vec<_> = runs.iter().map(|run| run.encode(&client, &script)).collect();
        let sent = client.runtime.now();
        let mut replies = client.execute(shard, &commands, *deadline).await.into_iter();
        runs.retain_mut(|run| {
            let reply = replies.next().unwrap_or(Err(RedisError::BadReply));
            match reply.and_then(|reply| {
                run.decode(&reply, client.runtime.now(), &mut answers).ok_or(RedisError::BadReply)
            }) {
                Ok((time, was_refused)) => {
                    shard.clock.observe(time, sent, client.runtime.now());
                    // Until the topology is known, one batch reaches servers with different clocks.
                    run.not_after = time + (*deadline - client.runtime.now());
                    run.overhang = (not_after - run.not_after).min(MAX_OVERHANG);
                    was_refused
                }
                Err(error) => {
                    let members = run.groups.iter().flat_map(|group| &group.members);
                    members.for_each(|place| put(&mut answers, *place, Err(error.clone())));
                    false
                }
            }
        });
        if runs.is_empty() || client.runtime.now() >= *deadline {
            break;
        }
    }
    answers
}

fn put(answers: &mut Answers, place: usize, answer: Result<Answer, RedisError>) {
    if let Some(slot) = answers.get_mut(place) {
        *slot = answer;
    }
}

fn group(operations: &[Operation]) -> Vec<Group<'_>> {
    let mut groups = Vec::<Group>::with_capacity(operations.len());
    let mut places = HashMap::<SmallVec<[Likeness; 1]>, usize>::default();
    for (place, operation) in operations.iter().enumerate() {
        let (mut group, mut lease) = (groups.len(), 0);
        if let Verb::Take { lease: wanted } = operation.verb
            && operation.charges.iter().all(|charge| charge.serial == 0)
        {
            lease = wanted;
            if operations.len() > 1 {
                let likeness = operation.charges.iter().map(Charge::likeness).collect();
                group = *places.entry(likeness).or_insert(group);
            }
        }
        match groups.get_mut(group) {
            Some(group) => {
                group.members.push(place);
                if lease > group.lessee.1 {
                    group.lessee = (place, lease);
                }
            }
            None => {
                groups.push(Group { operation, members: smallvec![place], lessee: (place, lease) })
            }
        }
    }
    groups
}

impl Group<'_> {
    fn subject(&self) -> Option<Subject> {
        self.operation.charges.first().map(|charge| charge.subject)
    }

    fn tag(&self) -> Option<[u8; 4]> {
        self.subject().map(Subject::tag)
    }
}

/// The script's input, as it is put together.
struct Input<'a> {
    client: &'a Client,
    keys: Vec<Key>,
    /// The key number of each counter. It is negative if the next key is the counter's plan record.
    counters: HashMap<CounterId, i64>,
    /// Whether every counter's plan record is read, as an operator's calls need.
    reads_all_records: bool,
    numbers: Vec<u8>,
    count: u32,
}

impl Input<'_> {
    fn put<const N: usize>(&mut self, numbers: [i64; N]) {
        self.count += N as u32;
        for number in numbers {
            let _ = rmp::encode::write_sint(&mut self.numbers, number);
        }
    }

    /// Adds the key for an operation ID in the subject's slot, and returns its number.
    fn add_id_key(&mut self, subject: Option<Subject>, serial: u64) -> usize {
        let [_, _, serial @ ..] = serial.to_be_bytes();
        let name = [&self.client.runtime.nonce()[..], &serial].concat();
        self.keys
            .extend(subject.map(|subject| subject.key(&self.client.settings.namespace, &name)));
        self.keys.len()
    }

    /// Returns the counter's entry in `counters`.
    fn add_counter_keys(&mut self, Charge { rule, subject, .. }: &Charge) -> i64 {
        *self.counters.entry(subject.counter(rule)).or_insert_with(|| {
            let key = subject.counter_key(&self.client.settings.namespace, rule);
            let number = self.keys.len() as i64 + 1;
            if self.reads_all_records || rule.needs_plan_record(self.client.runtime.now()) {
                let record_key = Key::from_vec([&key, PLAN_RECORD_SUFFIX].concat());
                self.keys.extend([key, record_key]);
                return -number;
            }
            self.keys.push(key);
            number
        })
    }

    fn put_plan(&mut self, Charge { rule, cost, .. }: &Charge, plan: &Plan, now: UnixTime) {
        self.count += 1;
        let _ = rmp::encode::write_f64(&mut self.numbers, plan.capacity_for(&rule.limit, *cost));
        let edge = Edge::near(&rule.limit, plan.period, now);
        self.put([plan.count, edge.before, edge.at, edge.after].map(|n| n as i64));
    }

    fn put_tracks(&mut self, charge: &Charge, now: UnixTime) {
        let (is_settled, other_count) = (charge.rule.limit.settles(), charge.other_plans().count());
        self.put([
            charge.plan.track.into(),
            is_settled.into(),
            charge.rule.mask().into(),
            other_count as i64,
        ]);
        for plan in charge.other_plans() {
            self.put([plan.track.into()]);
            self.put_plan(charge, plan, now);
        }
    }
}

impl Run<'_> {
    fn encode(&self, client: &Client, script: &Script) -> Command {
        const ARRAY_32: u8 = 0xdd;
        let mut numbers = Vec::with_capacity(32 + 48 * self.groups.len());
        numbers.extend([ARRAY_32, 0, 0, 0, 0]);
        let keys = Vec::with_capacity(1 + self.groups.len());
        let reads_all_records = (self.groups.iter()).any(|group| {
            matches!(group.operation.verb, Verb::Inspect | Verb::Grant(_) | Verb::Reset)
        });
        let counters = HashMap::default();
        let mut input = Input { client, keys, counters, reads_all_records, numbers, count: 0 };
        input.add_id_key(self.groups.first().and_then(Group::subject), self.serial);
        let (timeout, not_after) = (client.settings.timeout, self.not_after);
        input.put(
            [self.serial, not_after.as_micros(), micros(timeout + self.overhang)].map(|n| n as i64),
        );

        let mut charge_number = 0;
        for group in self.groups {
            let charges = &group.operation.charges;
            let (requests, size) = (group.members.len() as i64, charges.len() as i64);
            let (head, amount) = match group.operation.verb {
                Verb::Take { .. } => ([1, requests, group.lessee.1 as i64, size, 0], None),
                Verb::Peek | Verb::Inspect => ([1, 0, 0, size, 0], None),
                Verb::Adjust { amount, at, mark, once } => {
                    let marker =
                        if once == 0 { 0 } else { input.add_id_key(group.subject(), once) };
                    let lifetime = (ADJUSTMENT_HORIZON + timeout * 2).as_millis() as i64 + 2000;
                    ([2, marker as i64, at.as_micros() as i64, mark, lifetime], Some(amount))
                }
                Verb::Grant(amount) => ([3, 0, 0, 0, 0], Some(amount as i64)),
                Verb::Reset => ([4, 0, 0, 0, 0], None),
            };
            input.put(head);
            for charge in charges {
                let key = input.add_counter_keys(charge);
                input.put([
                    key,
                    charge.rule.algorithm() as i64,
                    amount.unwrap_or(charge.cost as i64),
                ]);
                input.put_plan(charge, &charge.plan, not_after);
                input.put([charge.serial as i64]);
                if key < 0 {
                    let is_take = matches!(group.operation.verb, Verb::Take { .. });
                    let tag = if is_take { charge.plan.tag() } else { PlanTag::KEEP };
                    input.put([1 - key, charge_number, tag.0]);
                    input.put_tracks(charge, not_after);
                }
                charge_number += 1;
            }
        }
        if let Some(length) = input.numbers.get_mut(1..5) {
            length.copy_from_slice(&input.count.to_be_bytes());
        }
        Command::new(script, &input.keys, &[&input.numbers, client.runtime.nonce()])
    }

    /// Returns Redis's time, and whether it refused the run.
    fn decode(
        &self,
        reply: &Value,
        now: Instant,
        answers: &mut Answers,
    ) -> Option<(UnixTime, bool)> {
        let mut bytes = &reply.as_bytes()?[..];
        rmp::decode::read_array_len(&mut bytes).ok()?;
        let mut next = || read_number(&mut bytes);
        (next()? as u64 == self.serial).then_some(())?;
        let at = UnixTime::from_micros(next()?.try_into().ok()?);
        if next()? == 0 {
            return Some((at, true));
        }
        for Group { operation, members, lessee } in self.groups {
            let (mut granted, mut leased, mut readings) = (0, 0, SmallVec::new());
            if matches!(operation.verb, Verb::Take { .. } | Verb::Peek | Verb::Inspect) {
                (granted, leased) = (u64::try_from(next()?).ok()?, u64::try_from(next()?).ok()?);
                let duration = |micros: i64| Duration::from_micros(micros.max(0) as u64);
                for Charge { plan, cost, .. } in &operation.charges {
                    let (used, until_full, wait) = (next()?, duration(next()?), duration(next()?));
                    // The script rounds up, and a turn that has come must not look a moment away.
                    let queue = until_full
                        .saturating_sub(plan.time_for(*cost as f64) + Duration::from_micros(1));
                    readings.push(Reading { used, until_full, wait, mark: next()?, queue });
                }
            }
            for (place, turn) in members.iter().zip(1..) {
                let granted = granted.checked_sub(turn).map(|behind| behind + leased);
                let leased = if *place == lessee.0 { leased } else { 0 };
                put(
                    answers,
                    *place,
                    Ok(Answer {
                        at,
                        granted,
                        leased,
                        readings: readings.clone(),
                        short_ttl_index: None,
                    }),
                );
            }
        }
        while let Some(charge_number) = next() {
            let (lifetime, has_short_ttl) = (u64::try_from(next()?).ok()?, next()? != 0);
            let mut charges = self.groups.iter().flat_map(|group| {
                group.operation.charges.iter().enumerate().map(move |charge| (group, charge))
            });
            let (group, (index, charge)) = charges.nth(charge_number.try_into().ok()?)?;
            charge.rule.share_counters_until(now + Duration::from_micros(lifetime));
            if let Some(Ok(answer)) = answers.get_mut(*group.members.first()?) {
                answer.short_ttl_index = has_short_ttl.then_some(index).or(answer.short_ttl_index);
            }
        }
        Some((at, false))
    }
}

/// Lua packs a fraction, or a number beyond 64 bits, as a float. It saturates, so that one counter's
/// figures cannot fail its batch.
fn read_number(bytes: &mut &[u8]) -> Option<i64> {
    match rmp::Marker::from_u8(*bytes.first()?) {
        rmp::Marker::F32 => rmp::decode::read_f32(bytes).ok().map(|number| number as i64),
        rmp::Marker::F64 => rmp::decode::read_f64(bytes).ok().map(|number| number as i64),
        _ => rmp::decode::read_int::<i128, _>(bytes)
            .ok()
            .map(|number| number.min(i64::MAX.into()) as i64),
    }
}
