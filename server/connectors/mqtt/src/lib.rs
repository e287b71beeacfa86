//! The messages of a broker as an origin: MQTT 3.1.1 at QoS 1, in a session that the broker keeps while Heddle is away.

use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{
    ANSWER_TIMEOUT, BATCH_BYTES, BATCH_EVENTS, Broker, BrokerSession, Condition, Connection, Connector, Context, Event,
    ListenerContext, Reconnecting, RowSource, Site, Surroundings,
};
use heddle_model::connectors::mqtt::Origin;
use heddle_rows::{Result, excerpt};
use rumqttc::Event::Incoming;
use rumqttc::{
    AckMode, AsyncClient, EventLoop, ManualAck, MqttOptions, Outgoing, Packet, QoS, SubscribeReasonCode, Transport,
    matches,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const NO_TOPIC: &str = "heddle/no-topic";
const KEEP_ALIVE_SECONDS: u16 = 30;
/// The protocol's own limit. A message that the client refused would come again for ever, and block those behind it.
const MAX_PACKET_BYTES: usize = 256 << 20;

pub fn connector() -> Box<dyn Connector> {
    Box::new(|site: Site| -> Result<Arc<dyn Connection>> {
        Ok(Arc::new(Mqtt(Broker::new(&site, [("mqtt", 1_883), ("mqtts", 8_883)])?)))
    })
}

struct Mqtt(Broker);

#[async_trait]
impl Connection for Mqtt {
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

/// The listener's state: what the broker is known to keep for it.
#[derive(PartialEq, Serialize, Deserialize)]
struct Session {
    /// The broker's address, and the client's name there.
    client: String,
    topic: String,
}

#[derive(Default)]
struct Message<'a> {
    events: Vec<Event>,
    ack: Option<ManualAck>,
    state: Option<String>,
    /// Its share of what may wait in memory.
    _share: Option<SemaphorePermit<'a>>,
}

/// Whether a message is for a subscription. A session also has those that it has queued for earlier ones.
fn is_for(filter: &str, topic: &str) -> bool {
    let filter = filter.strip_prefix("$share/").and_then(|rest| Some(rest.split_once('/')?.1)).unwrap_or(filter);
    // What another `$` means is up to the broker, and RabbitMQ gives each dot back as a slash.
    filter.starts_with('$') || matches(topic, filter) || matches(topic, &filter.replace('.', "/"))
}

fn connect(broker: &Broker, id: &str, is_kept: bool) -> Result<(AsyncClient, EventLoop)> {
    let mut options = MqttOptions::new(id, (broker.host.as_str(), broker.port));
    options.set_keep_alive(KEEP_ALIVE_SECONDS).set_ack_mode(AckMode::Manual);
    options.set_max_packet_size(MAX_PACKET_BYTES, MAX_PACKET_BYTES).set_max_request_batch(BATCH_EVENTS);
    options.try_set_clean_session(!is_kept).map_err(|error| broker.error(error))?;
    match (&broker.user, &broker.password) {
        (Some(user), Some(password)) => _ = options.set_credentials(user, password.clone()),
        (Some(user), None) => _ = options.set_username(user),
        (None, _) => {}
    }
    match &broker.ca_file {
        Some(path) => _ = options.set_transport(Transport::tls(std::fs::read(path)?, None, None)),
        None if broker.has_tls => {
            options.set_transport(Transport::try_tls_with_default_config().map_err(|error| broker.error(error))?);
        }
        None => {}
    }
    // Room for the acknowledgements of all that has been read, so that sending one never waits for the reader.
    let built = AsyncClient::builder(options).capacity(4 * BATCH_EVENTS).try_build();
    let (client, mut connection) = built.map_err(|error| broker.error(error))?;
    let mut network = connection.network_options();
    network.set_tcp_nodelay(true);
    connection.set_network_options(network);
    Ok((client, connection))
}

async fn test(broker: &Broker) -> Result<String> {
    let id = format!("heddle-test-{:x}", jiff::Timestamp::now().subsec_nanosecond());
    let (_client, mut connection) = connect(broker, &id, false)?;
    connection.poll().await.map_err(|error| broker.error(error))?;
    Ok("The MQTT broker answered".to_owned())
}

#[async_trait]
impl BrokerSession for Subscription {
    async fn run(&self, name: &str, state: &mut Option<String>, listening: &ListenerContext) -> Result<()> {
        let (Self { broker, from }, name) = (self, self.from.subscription.consumer.as_deref().unwrap_or(name));
        let (client, mut connection) = connect(broker, name, true)?;
        let topic = from.topic.as_str();
        client.subscribe(topic, QoS::AtLeastOnce).await.map_err(|error| broker.error(error))?;
        let wanted = Session { client: format!("{}:{}/{name}", broker.host, broker.port), topic: topic.to_owned() };
        let known = state.as_deref().and_then(|state| serde_json::from_str::<Session>(state).ok());
        let known = known.filter(|known| known.client == wanted.client);
        let old_topic = known.as_ref().map(|known| known.topic.as_str()).filter(|old| *old != topic);
        if let Some(old) = old_topic {
            client.unsubscribe(old).await.map_err(|error| broker.error(error))?;
        }
        let (memory, (sender, mut messages)) = (Semaphore::new(BATCH_BYTES), mpsc::channel(BATCH_EVENTS));
        // What is read and not yet stored when the connection is lost comes again over the next.
        let link = ListenerContext { context: listening.context.child(), ..listening.clone() };

        let read = async {
            let (mut is_unsubscribing, mut has_dropped_any) = (old_topic.is_some(), false);
            let note_session = async || {
                let message = Message { state: serde_json::to_string(&wanted).ok(), ..Message::default() };
                link.context.stop.run_until_cancelled(sender.send(message)).await;
            };
            let report_loss = |what: &str| listening.intake.report(Condition::Lost(broker.error(what).message));
            loop {
                match connection.poll().await.map_err(|error| broker.error(error))? {
                    Incoming(Packet::ConnAck(answer)) if known.is_some() && !answer.session_present => {
                        report_loss(&format!(
                            "it has lost the session {name}, and with it all messages that were not yet taken"
                        ));
                    }
                    Incoming(Packet::SubAck(answer)) => {
                        if answer.return_codes.contains(&SubscribeReasonCode::Failure) {
                            return Err(broker.error(format!("it refuses the topic {topic}")));
                        }
                        listening.intake.report(Condition::Listening(None));
                        if known.is_none() {
                            note_session().await;
                        }
                    }
                    Incoming(Packet::UnsubAck(_)) if is_unsubscribing => {
                        is_unsubscribing = false;
                        note_session().await;
                    }
                    Incoming(Packet::Publish(message)) => {
                        let place = String::from_utf8_lossy(&message.topic);
                        let is_wanted = is_for(topic, &place);
                        let is_expected = is_wanted || old_topic.is_some_and(|old| is_for(old, &place));
                        if !is_expected && !std::mem::replace(&mut has_dropped_any, true) {
                            report_loss(&format!(
                                "its messages on {} are dropped, since `topic` does not match them; if the session has \
                                 an old subscription, a new `consumer` ends that",
                                excerpt(&place)
                            ));
                        }
                        // A retained message is skipped, since it comes again with each new connection.
                        let payload = if is_wanted && !message.retain { &message.payload[..] } else { &[] };
                        let mut events = Event::of_message(payload, &place, from.subscription.events.format);
                        let ack = client.prepare_ack(&message);
                        if ack.is_some() {
                            events = Event::repeatable(events, xxh3_64_with_seed(&message.topic, message.pkid.into()));
                        }
                        let bytes: usize = events.iter().map(|event| size_of::<Event>() + event.body.len()).sum();
                        let pass_on = async {
                            let share = memory.acquire_many(bytes.min(BATCH_BYTES) as u32).await.ok();
                            sender.send(Message { events, ack, state: None, _share: share }).await
                        };
                        link.context.stop.run_until_cancelled(pass_on).await;
                    }
                    Incoming(Packet::UnsubAck(_)) => _ = client.try_disconnect(),
                    rumqttc::Event::Outgoing(Outgoing::Disconnect) => return Ok(()),
                    _ => {}
                }
            }
        };
        let store = async {
            loop {
                let first = link.context.until_stopped(async { Ok(messages.recv().await) }).await?;
                let (room, mut next) = (link.room().await?, first);
                let (mut events, mut acks, mut new_state) = (Vec::new(), Vec::new(), None);
                while let Some(message) = next {
                    events.extend(message.events);
                    acks.extend(message.ack);
                    new_state = message.state.or(new_state);
                    next = (events.len().max(acks.len()) < room).then(|| messages.try_recv().ok()).flatten();
                }
                link.store(events, new_state.clone()).await?;
                *state = new_state.or(state.take());
                acks.into_iter().try_for_each(|ack| client.try_manual_ack(ack)).map_err(|error| broker.error(error))?;
            }
        };
        let (mut read, mut store) = (Box::pin(read), Box::pin(store));
        let ended: Result<()> = tokio::select! {
            lost = &mut read => {
                link.context.stop.cancel();
                _ = store.await;
                return lost;
            }
            ended = &mut store => ended,
        };
        link.context.stop.cancel();
        // The answer shows that the broker has read all acknowledgements, which a DISCONNECT could overtake.
        _ = client.try_unsubscribe(NO_TOPIC);
        _ = timeout(ANSWER_TIMEOUT, &mut read).await;
        drop(read);
        ended
    }
}
