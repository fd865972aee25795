//! Overrides that expire. One worker of each process polls Redis for the fleet's, and the others read its copy.

mod call;
mod setting;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::shared::{Rota, Shared, key};
use crate::config::Name;
use crate::limit::Limiter;
use crate::redis::{Client, Command, RedisError, Script, Value};
use crate::runtime::Runtime;
use crate::time::Instant;
use setting::Setting;

const POLL_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct InForce {
    setting: Setting,
    until: Instant,
    is_fleet_wide: bool,
}

/// From a limit's name to its setting, and its end in microseconds on the process's clock.
type Table = BTreeMap<String, (String, u64)>;

#[derive(Default, Serialize, Deserialize)]
struct State {
    fleet: Table,
    /// Answers from Redis to what was sent before this are out of date.
    fleet_as_of: u64,
    gateway: Table,
}

pub struct Overrides {
    runtime: Rc<Runtime>,
    client: Option<Rc<Client>>,
    script: Script,
    state: Shared<State>,
    rota: Rota,
    /// What this worker's limiter has been told.
    applied: RefCell<BTreeMap<String, InForce>>,
}

impl Overrides {
    pub fn new(runtime: &Rc<Runtime>, namespace: &Name, client: Option<&Rc<Client>>) -> Self {
        Self {
            runtime: runtime.clone(),
            client: client.cloned(),
            script: Script::new(include_str!("../../../../../lua/admin/overrides.lua")),
            state: Shared::new(runtime, namespace, "overrides"),
            rota: Rota::new(runtime, namespace, "overrides", POLL_PERIOD),
            applied: RefCell::default(),
        }
    }

    /// The gateway's own come before the fleet's.
    fn in_force(&self) -> BTreeMap<String, InForce> {
        let State { fleet, gateway, .. } = self.state.get();
        let read = |table: Table, is_fleet_wide| {
            table.into_iter().filter_map(move |(limit, (setting, until))| {
                let (setting, until) = (setting.parse().ok()?, Instant::from_micros(until));
                (until > self.runtime.now())
                    .then_some((limit, InForce { setting, until, is_fleet_wide }))
            })
        };
        read(fleet, true).chain(read(gateway, false)).collect()
    }

    /// Brings this worker's limiter up to date with its process.
    pub fn apply(&self, limiter: &Limiter) {
        let (before, mut applied) = (self.applied.take(), self.applied.borrow_mut());
        *applied = self.in_force();
        for limit in before.keys().filter(|limit| !applied.contains_key(*limit)) {
            let _ = limiter.set_override(limit, None);
        }
        for (limit, new) in applied.iter().filter(|(limit, new)| before.get(*limit) != Some(new)) {
            // During a rollout, this gateway may lack the limit or have another algorithm for it.
            if limiter.set_override(limit, Some((new.setting.0, new.until))).is_err() {
                let _ = limiter.set_override(limit, None);
            }
        }
    }

    /// `None` clears. A change for the fleet also ends this gateway's own, which would hide it.
    async fn set(
        &self,
        limits: &[&str],
        change: Option<(Setting, Duration)>,
        this_gateway_only: bool,
    ) -> Result<(), RedisError> {
        let mut own = change;
        if let Some(client) = self.client.as_ref().filter(|_| !this_gateway_only) {
            let (setting, life) = change
                .map(|(setting, life)| (setting.to_string(), life.as_millis().to_string()))
                .unwrap_or_default();
            let mut arguments = vec![setting.as_bytes(), life.as_bytes()];
            arguments.extend(limits.iter().map(|limit| limit.as_bytes()));
            let table = self.ask(client, &arguments).await?;
            self.learn(&table, self.runtime.now());
            own = None;
        }
        let now = self.runtime.now();
        self.state.update(|State { gateway, .. }| {
            gateway.retain(|limit, (_, until)| {
                *until > now.as_micros() && !limits.contains(&limit.as_str())
            });
            if let Some((setting, life)) = own {
                let entry = (setting.to_string(), (now + life).as_micros());
                gateway.extend(limits.iter().map(|limit| (limit.to_string(), entry.clone())));
            }
        });
        Ok(())
    }

    pub fn take_turn_to_poll(&self) -> bool {
        self.client.is_some() && self.rota.take_turn()
    }

    /// While Redis does not answer, what was last known stays in force until it expires.
    pub async fn poll(&self) {
        let sent = self.runtime.now();
        if let Some(client) = &self.client
            && let Ok(table) = self.ask(client, &[]).await
        {
            self.learn(&table, sent);
        }
    }

    async fn ask(&self, client: &Rc<Client>, arguments: &[&[u8]]) -> Result<Table, RedisError> {
        let (sent, keys) = (self.runtime.now(), [key(&client.settings.namespace, "overrides")]);
        let command = Command::new(&self.script, &keys, arguments);
        let reply = client.eval(command, client.deadline()).await?;
        let entries = reply.as_array().ok_or(RedisError::BadReply)?.iter().map(|entry| {
            let [Value::Bytes(limit), Value::Bytes(setting), Value::Integer(left)] =
                entry.as_array()?
            else {
                return None;
            };
            let until = sent + Duration::from_millis(u64::try_from(*left).ok()?);
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            Some((text(limit), (text(setting), until.as_micros())))
        });
        entries.collect::<Option<_>>().ok_or(RedisError::BadReply)
    }

    fn learn(&self, fleet: &Table, as_of: Instant) {
        self.state.update(|state| {
            if as_of.as_micros() >= state.fleet_as_of {
                (state.fleet, state.fleet_as_of) = (fleet.clone(), as_of.as_micros());
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::limit::Temporary;
    use crate::test;
    use crate::testing::FakeHost;

    fn worker(host: &Rc<FakeHost>) -> Overrides {
        Overrides::new(&Runtime::new(host.clone()), &Name("weir".into()), None)
    }

    fn setting(host: &Rc<FakeHost>) -> Option<Setting> {
        worker(host).in_force().get("api").map(|found| found.setting)
    }

    fn fleet(setting: &str) -> Table {
        Table::from([("api".into(), (setting.into(), u64::MAX))])
    }

    #[test]
    fn the_gateways_own_hides_the_fleets_until_it_expires() {
        let (host, minute) = (FakeHost::new(), Duration::from_secs(60));
        worker(&host).learn(&fleet("shadow"), Instant::default());
        let set = worker(&host)
            .set(&["api"], Some((Setting(Temporary::Off), minute)), true)
            .now_or_never();
        assert_eq!((set, setting(&host)), (Some(Ok(())), Some(Setting(Temporary::Off))));
        host.advance(minute);
        assert_eq!(setting(&host), Some(Setting(Temporary::Shadow)));
    }

    #[test]
    fn a_slow_poll_does_not_undo_a_later_change() {
        let host = FakeHost::new();
        worker(&host).learn(&fleet("off"), Instant::from_micros(2));
        worker(&host).learn(&fleet("shadow"), Instant::from_micros(1));
        assert_eq!(setting(&host), Some(Setting(Temporary::Off)));
    }
}
