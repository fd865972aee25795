//! Listeners and clusters delivered from watched files, so that they can change while Envoy runs.

use std::fs;
use std::path::Path;

use super::bootstrap::any;
use super::{Bootstrap, Gateway};
use crate::{Json, eventually, json, poll};

struct Kind {
    resources: &'static str,
    message: &'static str,
    service: &'static str,
    manager: &'static str,
}

/// Clusters first, since listeners name them.
const KINDS: [Kind; 2] = [
    Kind {
        resources: "clusters",
        message: "envoy.config.cluster.v3.Cluster",
        service: "cds",
        manager: "cluster_manager",
    },
    Kind {
        resources: "listeners",
        message: "envoy.config.listener.v3.Listener",
        service: "lds",
        manager: "listener_manager",
    },
];

impl Kind {
    /// Writes its file, and says whether that changed it.
    fn publish(&self, dir: &Path, bootstrap: &Bootstrap) -> bool {
        let resources = bootstrap.0["static_resources"][self.resources].as_array().unwrap();
        let resources: Vec<Json> =
            resources.iter().map(|resource| any(self.message, resource.clone())).collect();
        let (text, path) = (
            json!({"resources": resources}).to_string(),
            dir.join(format!("{}.json", self.service)),
        );
        if fs::read_to_string(&path).is_ok_and(|old| old == text) {
            return false;
        }
        // Envoy notices only a file that is moved into place.
        fs::write(dir.join("next"), text).unwrap();
        fs::rename(dir.join("next"), path).unwrap();
        true
    }
}

/// Moves the resources of `bootstrap` to files in `dir`, and gives a bootstrap that watches them.
pub(super) fn split(dir: &Path, bootstrap: &Bootstrap) -> Json {
    let mut watcher = bootstrap.0.clone();
    for kind in &KINDS {
        kind.publish(dir, bootstrap);
        watcher["static_resources"][kind.resources] = json!([]);
        let path = dir.join(format!("{}.json", kind.service));
        watcher["dynamic_resources"][format!("{}_config", kind.service)] =
            json!({"path_config_source": {"path": path}});
    }
    watcher["node"] = json!({"id": "gateway", "cluster": "gateways"});
    watcher
}

/// Delivers `bootstrap`'s resources, and waits until they serve. A refusal gives what Envoy logged meanwhile.
pub(super) fn update(gateway: &Gateway, bootstrap: &Bootstrap) -> Result<(), String> {
    let logged = gateway.log().len();
    for kind in &KINDS {
        let count =
            |outcome| gateway.stat(&format!("{}.{}.update_{outcome}", kind.manager, kind.service));
        let refusals = || count("rejected") + count("failure");
        let (accepted, refused) = (count("success"), refusals());
        if !kind.publish(gateway.process().dir(), bootstrap) {
            continue;
        }
        let is_accepted = poll("Envoy has read the update", || {
            (count("success") > accepted)
                .then_some(true)
                .or_else(|| (refusals() > refused).then_some(false))
        });
        if !is_accepted {
            return Err(gateway.log().split_off(logged));
        }
    }
    eventually("the new listeners serve", || {
        gateway.stat("listener_manager.total_listeners_warming") == 0
    });
    Ok(())
}
