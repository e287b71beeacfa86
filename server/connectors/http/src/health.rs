//! Reads an API's health.

use heddle_connector::{Context, reading};
use heddle_model::Health;
use heddle_rows::{Error, Result};
use serde_json::Value;

use crate::api::{Api, Request};
use crate::body::Body;

const MAX_BYTES: usize = 1 << 20;

pub(crate) async fn read(api: &Api, health: &Health, context: &Context) -> Result<f64> {
    let request =
        Request { is_health_check: true, ..Request::get(api.url(health.path.as_deref().unwrap_or_default())) };
    let read = async {
        let reply = async { api.accepted(api.send(&request, context).await?, context).await };
        let body = Body::of(reply.await.map_err(|failure| failure.error)?).whole(MAX_BYTES).await?;
        let Some(pointer) = &health.value else { return reading(&context.scrub(&String::from_utf8_lossy(&body))) };
        let reply: Value = serde_json::from_slice(&body).map_err(|_| Error::new("the reply is not JSON"))?;
        let value =
            reply.pointer(pointer).ok_or_else(|| Error::new(format!("the reply has nothing at `{pointer}`")))?;
        reading(&context.scrub(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
    };
    context.until_stopped(read).await.map_err(|error| error.within(request.place()))
}
