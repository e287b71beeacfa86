//! Whole jobs against APIs: long first loads, logins that change, and the manual's recipes.

mod batches;
mod datasette;
mod logins;
mod long_reads;
mod recipes;

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use serde_json::Value;

use crate::support::serve;

struct Asked {
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
}

impl Asked {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Of its query or its form.
    fn field(&self, name: &str) -> Option<String> {
        let mut fields = [self.uri.query().unwrap_or_default(), &self.body]
            .into_iter()
            .flat_map(|text| url::form_urlencoded::parse(text.as_bytes()));
        fields.find(|(own, _)| own == name).map(|(_, value)| value.into_owned())
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.field(name)?.parse().ok()
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

/// An API whose state a test can look at and change. Returns its URL too.
async fn mock<S: Send + 'static>(state: S, answer: fn(&mut S, &Asked) -> Response) -> (String, Arc<Mutex<S>>) {
    let state = Arc::new(Mutex::new(state));
    let own = state.clone();
    let handle =
        async move |method, uri, headers, body| answer(&mut own.lock().unwrap(), &Asked { method, uri, headers, body });
    (serve(Router::new().fallback(handle)).await, state)
}
