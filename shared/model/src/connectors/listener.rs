use super::groups::{Events, TypeHints};
use super::{BLANK, Connector};
use crate::GatewayKind;
use crate::check::Check;
use crate::environment::{Part, split};
use crate::keys::{Context, Form, Keys, Usage, keys};

pub static CONNECTOR: Connector = Connector {
    name: "listener",
    label: "TCP and HTTP listeners",
    about: "A `from` without a `source` takes events: in a [gateway](gateways.md#kinds) of the kind `tcp` or `http`, or \
        [in a job](gateways.md#listeners-in-jobs). A pipeline without `listen` is fed by a gateway.",
    origin: Origin::declared,
    noun: Some("a TCP or HTTP listener"),
    ..BLANK
};

keys! {
    pub struct Origin {
        /// An address for TCP lines, such as `0.0.0.0:5140`. With `http://` before it, a job takes events by `POST`.
        listen: Option<String> = key("Listen On").listens().code().adapt(address_field).rule(address)
            .only_if(|at| at.usage != Usage::Gateway(GatewayKind::Http), "does not apply to an http gateway"),
        /// The bearer token that senders need, as a reference to the environment: `${NAME}`.
        token: Option<String> = key("Token").code().placeholder("${SENDER_TOKEN}")
            .hint("The environment variable that holds the senders' bearer token.")
            .only_if(|at| speaks_http(at) == Some(true), "applies to a pipeline's `listen` with `http://` only")
            .required(": the environment variable that holds the senders' token, as ${NAME}")
            .valid(
                |token| matches!(split(token).as_deref(), Ok([Part::Variable(_)])),
                "must name the environment variable that holds the senders' token: ${NAME}"
            ),
        events: Events = group().each(|key| key.only_if(takes_lines, "applies to TCP lines only")),
        // A gateway has these keys itself, so the pipeline that it feeds shows them only where they are set.
        hints: TypeHints = group().each(|key| key.shown_if(|at| at.usage != Usage::Origin || speaks_http(at).is_some())),
    }
}

impl Origin {
    /// The host and port of `listen`, and whether it speaks HTTP.
    pub fn address(&self) -> Option<(&str, bool)> {
        self.listen.as_deref().map(address_of)
    }
}

pub(crate) fn address_of(listen: &str) -> (&str, bool) {
    let (address, is_http) = match listen.strip_prefix("http://") {
        Some(address) => (address, true),
        None => (listen.trim_start_matches("tcp://"), false),
    };
    (address.trim_end_matches('/'), is_http)
}

/// `None` unless it is a pipeline that listens.
fn speaks_http(at: &Context<'_>) -> Option<bool> {
    at.read::<Origin>().address().map(|(_, is_http)| is_http).filter(|_| at.usage == Usage::Origin)
}

fn takes_lines(at: &Context<'_>) -> bool {
    at.usage == Usage::Gateway(GatewayKind::Tcp) || speaks_http(at) == Some(false)
}

fn address_field(at: &Context<'_>, form: &mut Form) {
    let (placeholder, hint) = match at.usage {
        Usage::Origin => (
            "Nowhere: a gateway feeds it",
            "For a job: `0.0.0.0:5140` takes TCP lines on the collector, and `http://0.0.0.0:8080` takes POSTs.",
        ),
        _ => ("0.0.0.0:5140", "Each line is an event."),
    };
    (form.placeholder, form.hint) = (placeholder.into(), hint.into());
}

fn address(check: &mut Check<'_, '_>) {
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@', ' ']);
    let is_address = |(host, port): (&str, &str)| is_host(host) && port.parse::<u16>().is_ok();
    match check.at.read::<Origin>().address() {
        None | Some((_, true)) if check.at.usage != Usage::Origin => {
            check.error("is required: an address such as 0.0.0.0:5140");
        }
        Some((address, _)) if !address.rsplit_once(':').is_some_and(is_address) => {
            check.error("must be a host and a port, such as 0.0.0.0:5140");
        }
        _ => {}
    }
}
