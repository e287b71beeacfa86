use super::groups::{Authority, Subscription, is_filter};
use super::{BLANK, Connector};
use crate::keys::{Keys, keys};

pub static CONNECTOR: Connector = Connector {
    name: "mqtt",
    label: "MQTT broker",
    about: "The messages of a [broker](gateways.md#brokers), for a gateway or a job.",
    source: Source::declared,
    origin: Origin::declared,
    is_remote: true,
    ..BLANK
};

keys! {
    pub struct Source {
        /// `mqtt://user:password@host`, or `mqtts://` for TLS.
        url: String = key("URL").url(&["mqtt://", "mqtts://"]).placeholder("mqtt://user:password@host")
            .hint("For TLS, use `mqtts://`. A password is stored encrypted and never shown again. \
                `${NAME}` reads the environment instead."),
        authority: Authority = group(),
    }

    pub struct Origin {
        /// A topic filter, such as `plant/+/alarms`.
        topic: String = key("Topic").listens().code().placeholder("plant/+/alarms")
            .hint("`+` stands for one level, and a last `#` for the rest.")
            .required(": a topic, such as plant/+/alarms")
            .valid(
                |topic| is_filter(topic, '/', '+', '#'),
                "must be a topic, in which `+` may stand for one level and a last `#` for the rest"
            ),
        subscription: Subscription = group(),
    }
}
