//! The server's socket, with or without TLS. A standby and then the active server answer on the same one.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use axum::Router;
use axum::serve::{Listener, ListenerExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1_024;

pub struct Socket {
    listener: std::net::TcpListener,
    certificate: Option<Certificate>,
}

impl Socket {
    /// `tls` has the files of the certificate and of its key.
    pub async fn bind(address: &str, tls: Option<(&Path, &Path)>) -> Result<Self> {
        let certificate = tls.map(|(chain, key)| Certificate::read([chain.to_owned(), key.to_owned()])).transpose()?;
        let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { listener: listener.into_std()?, certificate })
    }

    /// A URL that a program on this machine can open.
    pub fn local_url(&self) -> Result<String> {
        self.url(&Ipv4Addr::LOCALHOST.to_string())
    }

    /// The socket's URL, with `host` in the place of a wildcard address such as 0.0.0.0.
    pub fn url(&self, host: &str) -> Result<String> {
        let (address, scheme) =
            (self.listener.local_addr()?, if self.certificate.is_some() { "https" } else { "http" });
        Ok(if address.ip().is_unspecified() {
            format!("{scheme}://{host}:{}", address.port())
        } else {
            format!("{scheme}://{address}")
        })
    }

    /// The task ends when `closing` has fired and the replies that were under way have gone.
    pub fn serve(&self, router: Router, closing: CancellationToken) -> Result<JoinHandle<io::Result<()>>> {
        let (tcp, closed) = (TcpListener::from_std(self.listener.try_clone()?)?, closing.cancelled_owned());
        let service = router.into_make_service_with_connect_info::<SocketAddr>();
        Ok(match self.certificate.clone() {
            Some(certificate) => {
                let tls = Tls { tcp, certificate, handshakes: JoinSet::new() }.tap_io(|_| {});
                tokio::spawn(axum::serve(tls, service).with_graceful_shutdown(closed).into_future())
            }
            None => {
                let tcp = tcp.tap_io(|connection| _ = connection.set_nodelay(true));
                tokio::spawn(axum::serve(tcp, service).with_graceful_shutdown(closed).into_future())
            }
        })
    }
}

#[derive(Clone)]
struct Certificate {
    files: [PathBuf; 2],
    changed_at: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

fn changed_at(files: &[PathBuf; 2]) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|file| file.metadata().and_then(|about| about.modified()).ok())
}

impl Certificate {
    fn read(files: [PathBuf; 2]) -> Result<Self> {
        heddle_runner::install_tls();
        let (changed_at, [chain, key]) = (changed_at(&files), &files);
        let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
        let certificates =
            certificates.with_context(|| format!("cannot read certificates from {}", chain.display()))?;
        let secret =
            PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read a key from {}", key.display()))?;
        let provider = CryptoProvider::get_default().context("TLS is not set up")?.clone();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(certificates, secret);
        let acceptor =
            Arc::new(config.with_context(|| format!("cannot use {} with {}", chain.display(), key.display()))?).into();
        Ok(Self { files, changed_at, acceptor })
    }

    /// A renewed certificate is taken up without a restart. Until both of its files are there, the old one serves.
    fn current(&mut self) -> TlsAcceptor {
        if std::mem::replace(&mut self.changed_at, changed_at(&self.files)) != self.changed_at {
            match Self::read(self.files.clone()) {
                Ok(renewed) => *self = renewed,
                Err(error) => tracing::warn!("Keeping the old certificate: {error:#}"),
            }
        }
        self.acceptor.clone()
    }
}

struct Tls {
    tcp: TcpListener,
    certificate: Certificate,
    /// Handshakes run concurrently, so that a silent client holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (connection, peer) = Listener::accept(&mut self.tcp), if self.handshakes.len() < MAX_HANDSHAKES => {
                    _ = connection.set_nodelay(true);
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.certificate.current().accept(connection));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(accepted)) = done {
                        return accepted;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
