//! The messages of a NATS JetStream broker as an origin.
//!
//! A durable pull consumer of a JetStream stream. It asks for no more messages than there is room for.
//!
//! With each batch goes the list of its acknowledgements. They are sent again on the next connection, so a crash
//! between the commit and the acknowledgements doubles nothing.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, Config, PullConsumer, pull};
use async_nats::jetstream::stream::Stream;
use async_nats::{Client, ConnectOptions, Message, StatusCode, Subscriber};
use async_trait::async_trait;
use futures_util::StreamExt;
use heddle_connector::{
    ANSWER_TIMEOUT, BATCH_BYTES, Broker, BrokerSession, Condition, Connection, Connector, Context, Event,
    ListenerContext, Reconnecting, RowSource, Site, Surroundings,
};
use heddle_model::connectors::nats::Origin;
use heddle_rows::Result;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use xxhash_rust::xxh3::xxh3_64;

/// A message that was delivered and not acknowledged comes again after so long.
const ACK_WAIT: Duration = Duration::from_secs(5);
/// A stop waits for the open request, since a message that is on its way would otherwise lose its place.
const REQUEST_LIFE: Duration = Duration::from_millis(500);
/// A consumer that another has made may have any `ack_wait`.
const SHORTEST_HOLD: Duration = Duration::from_millis(100);
const BATCH_MESSAGES: usize = 250;

pub fn connector() -> Box<dyn Connector> {
    Box::new(|site: Site| -> Result<Arc<dyn Connection>> {
        Ok(Arc::new(Nats(Broker::new(&site, [("nats", 4_222), ("tls", 4_222)])?)))
    })
}

struct Nats(Broker);

#[async_trait]
impl Connection for Nats {
    async fn test(&self, context: &Context) -> Result<String> {
        context.until_stopped(test(&self.0)).await
    }

    fn source(self: Arc<Self>, from: &heddle_model::Origin, _: Surroundings<'_>) -> Result<RowSource> {
        Ok(RowSource::Events(Box::new(Reconnecting(Subscription { broker: self.0.clone(), from: from.keys() }))))
    }
}

struct Subscription {
    broker: Broker,
    from: Origin,
}

/// The listener's state.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct ConsumerState {
    /// The broker's address, the stream and the consumer.
    consumer: String,
    /// When the stream was made, in milliseconds. A new one of the same name numbers its messages from 1 again.
    created: i64,
    subject: String,
    /// The subjects that acknowledge the last batch, with spaces between them.
    acks: String,
}

impl ConsumerState {
    /// Release 0.1.0 stored the acknowledgements alone.
    fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_else(|_| Self { acks: text.to_owned(), ..Self::default() })
    }

    fn text(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }

    /// Whether its acknowledgements are for the stream that was made at this time.
    fn is_of_stream(&self, created: i64) -> bool {
        let published = || Some(position(self.acks.split(' ').next()?)?.1 / 1_000_000);
        if self.consumer.is_empty() { published() >= Some(created) } else { self.created == created }
    }
}

/// A message's number in its stream and its time in nanoseconds, from the subject that acknowledges it:
/// `$JS.ACK.[DOMAIN.ACCOUNT.]STREAM.CONSUMER.DELIVERIES.NUMBER.CONSUMER_NUMBER.TIME.PENDING`.
fn position(ack: &str) -> Option<(u64, i64)> {
    let parts = Vec::from_iter(ack.split('.'));
    let number = if parts.len() == 9 { 5 } else { 7 };
    Some((parts.get(number)?.parse().ok()?, parts.get(number + 2)?.parse().ok()?))
}

fn created(stream: &Stream) -> i64 {
    (stream.cached_info().created.unix_timestamp_nanos() / 1_000_000) as i64
}

/// Each has a `repeat_id` that no other event of the stream has.
fn events(message: &Message, from: &Origin) -> Vec<Event> {
    let mut events = Event::of_message(&message.payload, &message.subject, from.subscription.events.format);
    if let Some((number, time)) = message.reply.as_deref().and_then(position) {
        for (item, event) in (0u64..).zip(&mut events) {
            event.repeat_id = Some(xxh3_64([number, time as u64, item].map(u64::to_le_bytes).as_flattened()));
        }
    }
    events
}

async fn connect(broker: &Broker) -> Result<Client> {
    let mut options =
        ConnectOptions::new().name("heddle").require_tls(broker.has_tls).connection_timeout(ANSWER_TIMEOUT);
    options = match (broker.user.clone(), broker.password.clone()) {
        (Some(user), Some(password)) => options.user_and_password(user, password),
        (None, Some(token)) | (Some(token), None) => options.token(token),
        (None, None) => options,
    };
    if let Some(path) = &broker.ca_file {
        options = options.add_root_certificates(path.clone());
    }
    let options = options.request_timeout(Some(ANSWER_TIMEOUT)).max_reconnects(1).ignore_discovered_servers();
    options.connect(format!("{}:{}", broker.host, broker.port)).await.map_err(|error| broker.error(error))
}

async fn test(broker: &Broker) -> Result<String> {
    let server = connect(broker).await?.server_info();
    match server.jetstream {
        true => Ok(format!("NATS {} answered", server.version)),
        false => Err(broker.error("it has no JetStream")),
    }
}

#[async_trait]
impl BrokerSession for Subscription {
    async fn run(&self, name: &str, state: &mut Option<String>, listening: &ListenerContext) -> Result<()> {
        let (Self { broker, from }, name) = (self, self.from.subscription.consumer.as_deref().unwrap_or(name));
        let known = ConsumerState::parse(state.as_deref().unwrap_or_default());
        let open = async {
            let client = connect(broker).await?;
            let stream = stream(broker, &client, from).await?;
            let own = ConsumerState {
                consumer: format!("{}:{}/{}/{name}", broker.host, broker.port, stream.cached_info().config.name),
                created: created(&stream),
                subject: from.subject.clone().unwrap_or_default(),
                acks: String::new(),
            };
            let is_known = known.consumer == own.consumer;
            // Another's consumer keeps its filter, unless that is the `subject` which has since been edited.
            let may_edit = from.subscription.consumer.is_none() || is_known && known.subject != own.subject;
            let mut consumer = consumer(broker, &stream, name, &own.subject, may_edit).await?;
            if known.is_of_stream(own.created) && consumer.cached_info().num_ack_pending > 0 {
                // An error here is for a consumer that is gone.
                _ = acknowledge(broker, &client, &known.acks).await;
                consumer.info().await.map_err(|error| broker.error(error))?;
            } else if is_known && known.created != own.created {
                let what = "the stream was made anew, and any messages of the old one that were not yet taken are lost";
                listening.intake.report(Condition::Lost(broker.error(what).message));
            }
            Ok((client, consumer, own))
        };
        let (client, consumer, mut own) = listening.context.until_stopped(open).await?;
        if (ConsumerState { acks: String::new(), ..known }) != own {
            listening.store(Vec::new(), own.text()).await?;
            *state = own.text();
        }
        listening.intake.report(Condition::Listening(None));
        let ack_wait = consumer.cached_info().config.ack_wait.min(ACK_WAIT);
        // What a crash left unacknowledged is to come again before anything newer.
        if consumer.cached_info().num_ack_pending > 0 {
            listening.context.stop.run_until_cancelled(sleep(ack_wait + REQUEST_LIFE)).await;
        }
        let address = client.new_inbox();
        let inbox = client.subscribe(address.clone()).await.map_err(|error| broker.error(error))?;
        let mut puller = Puller { broker, consumer, address, inbox };
        let mut is_idle = false;
        loop {
            // A request for many would wait until it had them all.
            let most = listening.room().await?.min(if is_idle { 1 } else { BATCH_MESSAGES });
            let messages = puller.pull(most, is_idle).await?;
            is_idle = messages.is_empty();
            if !is_idle {
                let events = messages.iter().flat_map(|message| events(message, from)).collect();
                let acks: Vec<&str> = messages.iter().filter_map(|message| message.reply.as_deref()).collect();
                own.acks = acks.join(" ");
                let (mut storing, mut is_held) = (std::pin::pin!(listening.store(events, own.text())), true);
                // Storing waits until a job has written them, so keep the broker from redelivering them meanwhile.
                while timeout((ack_wait / 3).max(SHORTEST_HOLD), &mut storing).await.ok().transpose()?.is_none() {
                    let stream = stream(broker, &client, from).await;
                    is_held = stream.is_ok_and(|stream| created(&stream) == own.created);
                    for ack in acks.iter().filter(|_| is_held) {
                        _ = client.publish((*ack).to_owned(), "+WPI".into()).await;
                    }
                }
                *state = own.text();
                if !is_held {
                    return Err(broker.error("the stream went away while its messages were being written"));
                }
                acknowledge(broker, &client, &own.acks).await?;
            }
        }
    }
}

async fn stream(broker: &Broker, client: &Client, from: &Origin) -> Result<Stream> {
    let name = from.stream.as_str();
    let found = async_nats::jetstream::new(client.clone()).get_stream(name).await;
    found.map_err(|error| broker.error(format!("stream {name}: {error}")))
}

/// With `may_edit`, one that exists gets the subject as its filter.
async fn consumer(broker: &Broker, stream: &Stream, name: &str, subject: &str, may_edit: bool) -> Result<PullConsumer> {
    let within =
        |error: &dyn std::fmt::Display| broker.error(format!("stream {}: {error}", stream.cached_info().config.name));
    let config = pull::Config {
        durable_name: Some(name.to_owned()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: ACK_WAIT,
        filter_subject: subject.to_owned(),
        ..pull::Config::default()
    };
    let consumer: PullConsumer = stream.get_or_create_consumer(name, config).await.map_err(|error| within(&error))?;
    let found = &consumer.cached_info().config;
    if found.ack_policy == AckPolicy::None {
        return Err(within(&format!("the consumer {name} takes no acknowledgements, so events could be lost")));
    }
    let is_for_others = |why: &dyn std::fmt::Display| {
        within(&format!("the consumer {name} is for other subjects{why}; delete it, or set another `consumer`"))
    };
    if found.filter_subject != subject && may_edit {
        // To create one that exists is to edit it, and it keeps its place in the stream.
        let edited = stream.create_consumer(Config { filter_subject: subject.to_owned(), ..found.clone() }).await;
        edited.map_err(|error| is_for_others(&format!(", and cannot be edited: {error}")))?;
    } else if found.filter_subject != subject && !subject.is_empty() {
        return Err(is_for_others(&""));
    }
    Ok(consumer)
}

/// Takes the subjects with spaces between them, and returns once the broker has dealt with the last.
async fn acknowledge(broker: &Broker, client: &Client, subjects: &str) -> Result<()> {
    let mut subjects: Vec<_> =
        subjects.split(' ').filter(|subject| subject.starts_with("$JS.ACK.")).map(str::to_owned).collect();
    let Some(last) = subjects.pop() else { return Ok(()) };
    for subject in subjects {
        client.publish(subject, "+ACK".into()).await.map_err(|error| broker.error(error))?;
    }
    client.request(last, "+ACK".into()).await.map(drop).map_err(|error| broker.error(error))
}

struct Puller<'a> {
    broker: &'a Broker,
    consumer: PullConsumer,
    address: String,
    inbox: Subscriber,
}

impl Puller<'_> {
    /// The library's own batch cannot tell a lost broker from one without messages.
    async fn pull(&mut self, most: usize, waits: bool) -> Result<Vec<Message>> {
        let request = pull::BatchConfig {
            batch: most,
            expires: waits.then_some(REQUEST_LIFE),
            no_wait: !waits,
            max_bytes: if waits { 0 } else { BATCH_BYTES },
            ..pull::BatchConfig::default()
        };
        let broker = self.broker;
        self.consumer.request_batch(request, self.address.clone().into()).await.map_err(|error| broker.error(error))?;
        let mut messages = Vec::new();
        while messages.len() < most {
            let message = timeout(ANSWER_TIMEOUT, self.inbox.next()).await.ok().flatten();
            let message = message.ok_or_else(|| broker.error("it has stopped answering"))?;
            let why = message.description.as_deref().unwrap_or("the consumer is gone");
            match message.status {
                None | Some(StatusCode::OK) => messages.push(message),
                Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT) => break,
                Some(_) if why.contains("MaxBytes") || why.contains("Batch Completed") => break,
                Some(_) => return Err(broker.error(why)),
            }
        }
        Ok(messages)
    }
}
