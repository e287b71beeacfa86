//! A durable pull consumer of a JetStream stream. It asks for no more messages than there is room for.
//!
//! With each batch goes the list of its acknowledgements. They are sent again on the next connection, so a crash
//! between the commit and the acknowledgements doubles nothing.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::{Client, ConnectOptions, Message, StatusCode, Subscriber};
use futures_util::StreamExt;
use heddle_model::Origin;
use tokio::time::{sleep, timeout};

use super::broker::{ANSWER_TIMEOUT, Broker};
use super::{BATCH_BYTES, Condition, Event, Post};
use crate::error::Result;

/// A message that was delivered and not acknowledged comes again after so long.
const ACK_WAIT: Duration = Duration::from_secs(5);
/// A stop waits for the open request, since a message that is on its way would otherwise lose its place.
const REQUEST_LIFE: Duration = Duration::from_millis(500);
const BATCH_MESSAGES: usize = 250;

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

pub(super) async fn test(broker: &Broker) -> Result<String> {
    let server = connect(broker).await?.server_info();
    match server.jetstream {
        true => Ok(format!("NATS {} answered", server.version)),
        false => Err(broker.error("it has no JetStream")),
    }
}

/// One connection, until it is lost or stopped.
pub(super) async fn session(
    broker: &Broker,
    name: &str,
    from: &Origin,
    state: &mut Option<String>,
    post: &Post,
) -> Result<()> {
    let open = async {
        let client = connect(broker).await?;
        // An error here is for a consumer that is gone.
        _ = acknowledge(broker, &client, state.as_deref().unwrap_or_default()).await;
        let consumer = consumer(broker, &client, name, from).await?;
        post.intake.report(Condition::Listening(None));
        // What a crash left unacknowledged is to come again before anything newer.
        if consumer.cached_info().num_ack_pending > 0 {
            sleep(consumer.cached_info().config.ack_wait.min(ACK_WAIT) + REQUEST_LIFE).await;
        }
        Ok((client, consumer))
    };
    let (client, consumer) = post.context.until_stopped(open).await?;
    let address = client.new_inbox();
    let inbox = client.subscribe(address.clone()).await.map_err(|error| broker.error(error))?;
    let mut puller = Puller { broker, consumer, address, inbox };
    let mut is_idle = false;
    loop {
        // A request for many would wait until it had them all.
        let most = post.room().await?.min(if is_idle { 1 } else { BATCH_MESSAGES });
        let messages = puller.pull(most, is_idle).await?;
        is_idle = messages.is_empty();
        if !is_idle {
            let events = |message: &Message| Event::of_message(&message.payload, &message.subject, from.format);
            let events = messages.iter().flat_map(events).collect();
            let acks: Vec<&str> = messages.iter().filter_map(|message| message.reply.as_deref()).collect();
            let acks = acks.join(" ");
            post.store(events, Some(acks.clone())).await?;
            acknowledge(broker, &client, state.insert(acks)).await?;
        }
    }
}

async fn consumer(broker: &Broker, client: &Client, name: &str, from: &Origin) -> Result<PullConsumer> {
    let (stream_name, subject) = (from.stream.as_deref().unwrap_or_default(), from.subject.clone().unwrap_or_default());
    let within = |error: &dyn std::fmt::Display| broker.error(format!("stream {stream_name}: {error}"));
    let stream =
        async_nats::jetstream::new(client.clone()).get_stream(stream_name).await.map_err(|error| within(&error))?;
    let config = pull::Config {
        durable_name: Some(name.to_owned()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: ACK_WAIT,
        filter_subject: subject.clone(),
        ..pull::Config::default()
    };
    let consumer: PullConsumer = stream.get_or_create_consumer(name, config).await.map_err(|error| within(&error))?;
    let found = &consumer.cached_info().config;
    if found.ack_policy == AckPolicy::None {
        return Err(within(&format!("the consumer {name} takes no acknowledgements, so events could be lost")));
    }
    if from.subject.is_some() && found.filter_subject != subject {
        return Err(within(&format!(
            "the consumer {name} is for other subjects; delete it, or set another `consumer`"
        )));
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
    /// The library's own batch takes a broker that has gone for one that has nothing.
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
