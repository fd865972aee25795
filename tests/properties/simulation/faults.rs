//! A random fleet, and the faults that befall it while its traffic lasts.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value as Json;
use weir_core::time::UnixTime;

use crate::seeds::{Draw, ms};
use crate::world::{Request, Server, World, network};

pub const TRAFFIC: Duration = ms(3000);
const LONGEST_FAULT: Duration = ms(1500);
/// From then on Redis is well.
pub const RECOVERED: Duration = TRAFFIC.saturating_add(LONGEST_FAULT);

pub struct Faults {
    pub timeout: Duration,
    /// The longest that a call takes each way, if nothing befalls it.
    pub latency: Duration,
    /// If so, Redis always answers in time and forgets nothing.
    pub is_calm: bool,
    /// When Redis lost keys.
    pub losses: Rc<RefCell<Vec<UnixTime>>>,
}

impl Faults {
    pub fn draw(rng: &mut Rng) -> Self {
        Self {
            timeout: ms(rng.pick(&[50, 100, 100, 250])),
            latency: Duration::from_micros(rng.pick(&[100, 1000])),
            is_calm: rng.percent(25),
            losses: Rc::default(),
        }
    }

    pub fn world(&self, server: &Rc<Server>, mut rng: Rng, config: Json) -> World {
        let mut world = World::new(server, rng.fork(), rng.pick(&[1, 3]), config);
        let skew = |rng: &mut Rng| {
            let most = rng.pick(&[0, 50_000, 1_500_000, 600_000_000]);
            rng.i64(-most..=most)
        };
        world.redis.shards.iter_mut().for_each(|shard| shard.skew = skew(&mut rng));
        (0..rng.usize(1..=3)).for_each(|_| world.add_gateway(rng.usize(1..=2), skew(&mut rng)));

        let (latency, timeout) = (self.latency, self.timeout);
        let rough_percent = if self.is_calm { 0 } else { rng.pick(&[3, 15, 50]) };
        world.network = network(latency, timeout, rough_percent);
        world.after(TRAFFIC, move |world| world.network = network(latency, timeout, 0));
        for _ in 0..rng.usize(..5) {
            let (is_calm, losses) = (self.is_calm, self.losses.clone());
            world.after(rng.up_to(TRAFFIC), move |world| strike(world, is_calm, &losses));
        }
        world
    }

    pub fn lost_keys_between(&self, from: UnixTime, to: UnixTime) -> bool {
        self.losses.borrow().iter().any(|loss| (from..=to).contains(loss))
    }
}

fn strike(world: &mut World, is_calm: bool, losses: &RefCell<Vec<UnixTime>>) {
    let (gateway, _) = world.any_worker();
    let (shard, now) = (world.rng.usize(..world.redis.shards.len()), world.now());
    let lasts = world.rng.up_to(LONGEST_FAULT);
    match world.rng.u8(..if is_calm { 3 } else { 8 }) {
        0 => world.reload(gateway),
        1 => world.crash(gateway),
        2 => world.redis.shards[shard].scripts.clear(),
        3 | 4 => world.redis.shards[shard].frozen_until = now + lasts,
        5 => {
            world.redis.shards[shard].used_percent = world.rng.pick(&[80, 100]);
            world.after(lasts, move |world| world.redis.shards[shard].used_percent = 0);
        }
        _ => {
            let (mut keys, share) = (world.redis.keys(), world.rng.pick(&[30, 100]));
            keys.retain(|key| world.redis.shard_of(key) == shard && world.rng.percent(share));
            world.redis.delete(keys);
            losses.borrow_mut().push(now);
        }
    }
}

/// Has a request arrive at any worker. Some clients hang up, at any stage.
pub fn send_after(
    world: &mut World,
    delay: Duration,
    (gateway, worker): (usize, usize),
    request: Request,
) {
    world.after(delay, move |world| {
        let visit = world.send(gateway, worker, request);
        if world.rng.percent(10) {
            let patience = world.rng.any_scale(ms(400));
            world.after(patience, move |world| world.end(visit));
        }
    });
}
