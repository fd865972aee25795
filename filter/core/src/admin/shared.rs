//! A typed value that all workers of one Envoy process share.

use std::marker::PhantomData;
use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::Name;
use crate::runtime::Runtime;

/// Outlives a reload, so what another version of the module wrote reads as the default.
pub struct Shared<T> {
    runtime: Rc<Runtime>,
    key: String,
    value: PhantomData<T>,
}

impl<T: Default + Serialize + DeserializeOwned> Shared<T> {
    pub fn new(runtime: &Rc<Runtime>, namespace: &Name, name: &str) -> Self {
        Self { runtime: runtime.clone(), key: key(namespace, name), value: PhantomData }
    }

    pub fn get(&self) -> T {
        self.runtime.host().shared(&self.key).map(|(bytes, _)| decode(&bytes)).unwrap_or_default()
    }

    /// Atomic. `change` may run more than once.
    pub fn update<R: Default>(&self, mut change: impl FnMut(&mut T) -> R) -> R {
        let updated = self.runtime.update_shared(&self.key, |bytes| {
            let mut value = decode(&bytes);
            let result = change(&mut value);
            (serde_json::to_vec(&value).ok().filter(|changed| *changed != bytes), result)
        });
        updated.unwrap_or_default()
    }
}

fn decode<T: Default + DeserializeOwned>(bytes: &[u8]) -> T {
    serde_json::from_slice(bytes).unwrap_or_default()
}

/// A key in shared data or in Redis. The number is the version of its format.
pub fn key(namespace: impl std::fmt::Display, name: impl std::fmt::Display) -> String {
    format!("{namespace}:admin1:{name}")
}

/// A chore that one worker of the process does for all, whichever finds it due.
pub struct Rota {
    next: Shared<u64>,
    period: Duration,
}

impl Rota {
    pub fn new(runtime: &Rc<Runtime>, namespace: &Name, chore: &str, period: Duration) -> Self {
        Self { next: Shared::new(runtime, namespace, &format!("rota:{chore}")), period }
    }

    pub fn take_turn(&self) -> bool {
        let now = self.next.runtime.now();
        self.next.update(|next| {
            let is_due = now.as_micros() >= *next;
            if is_due {
                *next = (now + self.period).as_micros();
            }
            is_due
        })
    }
}
