//! One way to serve a load.

use weir_tests::Json;

use crate::peers::limitador::Limitador;

pub const BARE: &str = "bare-envoy";

#[derive(Clone)]
pub struct Contestant {
    pub name: String,
    pub server: Server,
    pub outcome: Outcome,
    /// Whether its responses must say what is left of a limit.
    pub is_limiter: bool,
}

#[derive(Clone)]
pub enum Server {
    Weir {
        config: Json,
        on_cluster: bool,
    },
    /// Envoy with these in Weir's place, in this order.
    Envoy {
        limitador: Option<Limitador>,
        filter: Option<Json>,
    },
    Nginx,
    Varnish,
}

/// What must become of the requests.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Proxied,
    /// Proxied, and kept in Redis.
    Stored,
    Hit,
    /// Denied, but for `except` in all. A limiter that is not `exact` may admit more, and the report says how many.
    Denied {
        except: u64,
        exact: bool,
    },
}

pub fn bare() -> Contestant {
    Contestant::new(BARE, Server::Envoy { limitador: None, filter: None })
}

pub fn envoy(name: &str, filter: Json) -> Contestant {
    Contestant::new(name, Server::Envoy { limitador: None, filter: Some(filter) })
}

pub fn limitador(limitador: Limitador, then: Option<Json>) -> Contestant {
    let server = Server::Envoy { limitador: Some(limitador), filter: then };
    Contestant::new(&format!("limitador-{}", limitador.mode()), server).limiter()
}

pub fn weir(name: &str, config: Json) -> Contestant {
    Contestant::new(&format!("weir-{name}"), Server::Weir { config, on_cluster: false })
}

impl Contestant {
    pub fn new(name: &str, server: Server) -> Self {
        Self { name: name.to_owned(), server, outcome: Outcome::Proxied, is_limiter: false }
    }

    pub fn on_cluster(mut self) -> Self {
        let Server::Weir { on_cluster, .. } = &mut self.server else {
            panic!("{} has no Cluster mode", self.name)
        };
        *on_cluster = true;
        Self { name: self.name + "-cluster", ..self }
    }

    pub fn limiter(self) -> Self {
        Self { is_limiter: true, ..self }
    }

    pub fn expect(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }

    pub fn needs_limitador(&self) -> bool {
        matches!(self.server, Server::Envoy { limitador: Some(_), .. })
    }
}
