use std::path::PathBuf;
use std::sync::Arc;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Server;

/// Gives a server an address that outlasts its restarts, and a line that can be cut.
pub struct Proxy {
    pub url: String,
    target: watch::Sender<Option<String>>,
}

impl Proxy {
    pub async fn to(server: &Server) -> Self {
        Self::start(server, None).await
    }

    /// With the certificate that `scripts/with-servers` made.
    pub async fn with_tls(server: &Server) -> Self {
        let authority = PathBuf::from(std::env::var("HEDDLE_TEST_CA").unwrap());
        let certificate = CertificateDer::from_pem_file(authority.with_file_name("server.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(authority.with_file_name("server.key")).unwrap();
        let config = ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)
            .unwrap();
        Self::start(server, Some(Arc::new(config).into())).await
    }

    async fn start(server: &Server, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let (target, targets) = watch::channel(None::<String>);
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut targets, tls) = (targets.clone(), tls.clone());
                let Some(target) = targets.borrow_and_update().clone() else { continue };
                let relay = async move {
                    let mut far = TcpStream::connect(target).await?;
                    near.set_nodelay(true).and(far.set_nodelay(true))?;
                    match tls {
                        Some(tls) => copy_bidirectional(&mut tls.accept(near).await?, &mut far).await,
                        None => copy_bidirectional(&mut near, &mut far).await,
                    }
                };
                tokio::spawn(async move {
                    tokio::select! { _ = relay => {}, _ = targets.changed() => {} }
                });
            }
        });
        let proxy = Self { url, target };
        proxy.lead_to(server);
        proxy
    }

    pub fn lead_to(&self, server: &Server) {
        self.target.send_replace(server.url.strip_prefix("http://").map(str::to_owned));
    }

    pub fn cut(&self) {
        self.target.send_replace(None);
    }
}
