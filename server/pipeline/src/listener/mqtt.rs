//! MQTT 3.1.1 at QoS 1, in a session that the broker keeps while Heddle is away.

use heddle_model::Origin;
use rumqttc::{
    AckMode, AsyncClient, EventLoop, ManualAck, MqttOptions, Outgoing, Packet, QoS, SubscribeReasonCode, Transport,
};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::timeout;

use super::broker::{ANSWER_TIMEOUT, Broker};
use super::{BATCH_BYTES, BATCH_EVENTS, Condition, Event, Post};
use crate::error::Result;

const NO_TOPIC: &str = "heddle/no-topic";
const KEEP_ALIVE_SECONDS: u16 = 30;
/// The protocol's own limit. A message that the client refused would come again for ever, and block those behind it.
const MAX_PACKET_BYTES: usize = 256 << 20;

/// With its share of what may wait in memory.
struct Message<'a>(Vec<Event>, Option<ManualAck>, #[expect(dead_code)] Option<SemaphorePermit<'a>>);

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

pub(super) async fn test(broker: &Broker) -> Result<String> {
    let id = format!("heddle-test-{:x}", jiff::Timestamp::now().subsec_nanosecond());
    let (_client, mut connection) = connect(broker, &id, false)?;
    connection.poll().await.map_err(|error| broker.error(error))?;
    Ok("The MQTT broker answered".to_owned())
}

/// One connection, until it is lost or stopped.
pub(super) async fn session(broker: &Broker, name: &str, from: &Origin, post: &Post) -> Result<()> {
    let (client, mut connection) = connect(broker, name, true)?;
    let topic = from.topic.as_deref().unwrap_or_default();
    client.subscribe(topic, QoS::AtLeastOnce).await.map_err(|error| broker.error(error))?;
    let (memory, (sender, mut messages)) = (Semaphore::new(BATCH_BYTES), mpsc::channel(BATCH_EVENTS));
    // What is read and not yet stored when the connection is lost comes again over the next.
    let line = Post { context: post.context.child(), ..post.clone() };

    let read = async {
        loop {
            match connection.poll().await.map_err(|error| broker.error(error))? {
                rumqttc::Event::Incoming(Packet::SubAck(answer)) => {
                    if answer.return_codes.contains(&SubscribeReasonCode::Failure) {
                        return Err(broker.error(format!("it refuses the topic {topic}")));
                    }
                    post.intake.report(Condition::Listening(None));
                }
                // A retained message is not news: it comes with each new connection.
                rumqttc::Event::Incoming(Packet::Publish(message)) => {
                    let payload = if message.retain { &[] } else { &message.payload[..] };
                    let events = Event::of_message(payload, &String::from_utf8_lossy(&message.topic), from.format);
                    let bytes: usize = events.iter().map(|event| size_of::<Event>() + event.body.len()).sum();
                    let pass_on = async {
                        let share = memory.acquire_many(bytes.min(BATCH_BYTES) as u32).await.ok();
                        sender.send(Message(events, client.prepare_ack(&message), share)).await
                    };
                    line.context.stop.run_until_cancelled(pass_on).await;
                }
                rumqttc::Event::Incoming(Packet::UnsubAck(_)) => _ = client.try_disconnect(),
                rumqttc::Event::Outgoing(Outgoing::Disconnect) => return Ok(()),
                _ => {}
            }
        }
    };
    let store = async {
        loop {
            let first = line.context.until_stopped(async { Ok(messages.recv().await) }).await?;
            let (room, mut next) = (line.room().await?, first);
            let (mut events, mut acks) = (Vec::new(), Vec::new());
            while let Some(Message(own, ack, _)) = next {
                events.extend(own);
                acks.extend(ack);
                next = (events.len().max(acks.len()) < room).then(|| messages.try_recv().ok()).flatten();
            }
            line.store(events, None).await?;
            acks.into_iter().try_for_each(|ack| client.try_manual_ack(ack)).map_err(|error| broker.error(error))?;
        }
    };
    let (mut read, mut store) = (Box::pin(read), Box::pin(store));
    let ended: Result<()> = tokio::select! {
        lost = &mut read => {
            line.context.stop.cancel();
            _ = store.await;
            return lost;
        }
        ended = &mut store => ended,
    };
    line.context.stop.cancel();
    // The answer to this shows that the broker has read all acknowledgements, which a mere goodbye could overtake.
    _ = client.try_unsubscribe(NO_TOPIC);
    _ = timeout(ANSWER_TIMEOUT, &mut read).await;
    drop(read);
    ended
}
