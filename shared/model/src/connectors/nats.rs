use super::groups::{Authority, Subscription, is_filter, is_name};
use super::{BLANK, Connector};
use crate::keys::{Keys, keys};

pub static CONNECTOR: Connector = Connector {
    name: "nats",
    label: "NATS JetStream",
    about: "The messages of a [broker](gateways.md#brokers), for a gateway or a job.",
    source: Source::declared,
    origin: Origin::declared,
    is_remote: true,
    ..BLANK
};

keys! {
    pub struct Source {
        /// `nats://user:password@host`, or `tls://` for TLS. A token goes in as `nats://:TOKEN@host`.
        url: String = key("URL").url(&["nats://", "tls://"]).placeholder("nats://user:password@host")
            .hint("For TLS, use `tls://`. A password is stored encrypted and never shown again. \
                `${NAME}` reads the environment instead."),
        authority: Authority = group(),
    }

    pub struct Origin {
        /// A JetStream stream, which must exist.
        stream: String = key("Stream").listens().code().placeholder("ORDERS").required(": the name of a stream")
            .valid(is_name, "must be the name of a stream: letters, digits, `_` and `-`"),
        /// Only these of the stream's subjects, such as `orders.>`. Blank: all.
        subject: Option<String> = key("Subject").beside().code().placeholder("All").hint("Such as `orders.>`.")
            .valid(is_subject, "must be a subject, in which `*` may stand for one word and a last `>` for the rest"),
        subscription: Subscription = group(),
    }
}

fn is_subject(subject: &str) -> bool {
    is_filter(subject, '.', '*', '>') && !subject.contains(' ') && !subject.split('.').any(str::is_empty)
}
