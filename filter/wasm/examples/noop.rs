//! The benchmark's floors: a filter that lets everything pass or, given a body, replies with it.

#![cfg(target_family = "wasm")]

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType};

/// The plugin's configuration is the body.
#[derive(Clone, Default)]
struct Floor(Option<Rc<[u8]>>);

impl Context for Floor {}

impl RootContext for Floor {
    fn on_configure(&mut self, _: usize) -> bool {
        self.0 = self.get_plugin_configuration().filter(|body| !body.is_empty()).map(Rc::from);
        true
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, _: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(self.clone()))
    }
}

impl HttpContext for Floor {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        let Some(body) = &self.0 else { return Action::Continue };
        self.send_http_response(200, Vec::new(), Some(body));
        Action::Pause
    }
}

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|_| Box::<Floor>::default());
}}
