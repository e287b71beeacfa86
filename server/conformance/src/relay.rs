//! Stands between a client and a server on loopback, and breaks their connection at a chosen byte.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Cut,
    /// Nothing more passes, and neither end hears of it.
    Hang,
}

#[derive(Default)]
struct State {
    bytes: u64,
    plan: Option<(Fault, u64)>,
    has_struck: bool,
}

#[derive(Clone)]
pub struct Relay {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub async fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let own = relay.clone();
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (own, Ok(mut server)) = (own.clone(), TcpStream::connect(("127.0.0.1", port)).await) else {
                    continue;
                };
                tokio::spawn(async move {
                    _ = (client.set_nodelay(true), server.set_nodelay(true));
                    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
                    tokio::select! {
                        _ = own.pass(from_client, to_server) => {}
                        _ = own.pass(from_server, to_client) => {}
                    }
                });
            }
        });
        relay
    }

    /// Once, when so many more bytes have passed either way.
    pub fn strike_after(&self, fault: Fault, bytes: u64) {
        *self.state.lock().unwrap() = State { plan: Some((fault, bytes)), ..State::default() };
    }

    pub fn has_struck(&self) -> bool {
        self.state.lock().unwrap().has_struck
    }

    /// Since the last plan.
    pub fn bytes(&self) -> u64 {
        self.state.lock().unwrap().bytes
    }

    async fn pass(&self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> std::io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = from.read(&mut buffer).await? {
            let fault = {
                let state = &mut *self.state.lock().unwrap();
                state.bytes += length as u64;
                let fault = state.plan.take_if(|(_, after)| state.bytes > *after);
                state.has_struck |= fault.is_some();
                fault
            };
            match fault {
                None => to.write_all(&buffer[..length]).await?,
                Some((Fault::Cut, _)) => break,
                Some((Fault::Hang, _)) => return tokio::io::copy(&mut from, &mut tokio::io::sink()).await.map(drop),
            }
        }
        Ok(())
    }
}
