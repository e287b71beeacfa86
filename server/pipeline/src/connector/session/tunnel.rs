//! TLS to a server whose certificate must come from one private authority.
//!
//! The driver would trust the system's authorities beside it, and takes no verifier from outside. So it connects to a
//! socket in a private folder, and its bytes go on to the server only over a connection that was verified here.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use sqlx::error::BoxDynError;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::{TcpStream, UnixListener};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::Backend;
use super::endpoint::Endpoint;
use crate::connector::http::install_tls;
use crate::connector::tls::Authority;
use crate::sql::Dialect;

const BUFFER_BYTES: usize = 64 << 10;
/// MySQL's greeting and the answer to it are about a hundred bytes each.
const MAX_GREETING_BYTES: usize = 4 << 10;

/// The driver must see TLS on its own side too, or it would not send MySQL a password. It does not check this key.
static LOCAL_END: LazyLock<Result<Arc<ServerConfig>, String>> =
    LazyLock::new(|| server_config().map(Arc::new).map_err(|error| error.to_string()));

pub(super) async fn connect<C: Backend>(
    options: C::Options,
    (host, port): (&str, u16),
    endpoint: &Endpoint,
    authority: &Authority,
) -> sqlx::Result<C> {
    let connector = TlsConnector::from(Arc::new(client_config(authority).map_err(sqlx::Error::Tls)?));
    let acceptor = TlsAcceptor::from(LOCAL_END.clone().map_err(|problem| sqlx::Error::Tls(problem.into()))?);
    let host = host.trim_matches(['[', ']']);
    let name = endpoint.parameter("tls-sni-servername").unwrap_or_else(|| host.to_owned());
    let name = ServerName::try_from(name).map_err(|error| sqlx::Error::Tls(error.into()))?;

    let mut server = TcpStream::connect((endpoint.parameter("hostaddr").as_deref().unwrap_or(host), port)).await?;
    server.set_nodelay(true)?;
    let folder = tempfile::Builder::new().prefix("heddle").permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
    let (options, socket) = C::through_socket(options, folder.path());
    let listener = UnixListener::bind(socket)?;
    let relay = async {
        let (mut driver, _) = listener.accept().await?;
        relay_request_for_tls(C::DIALECT, &mut driver, &mut server).await?;
        // This comes first, so that it is the driver which reports a server without TLS.
        let mut driver = acceptor.accept(driver).await?;
        let mut server = connector.connect(name, server).await?;
        tokio::spawn(async move {
            _ = copy_bidirectional_with_sizes(&mut driver, &mut server, BUFFER_BYTES, BUFFER_BYTES).await;
        });
        Ok(())
    };
    tokio::try_join!(sqlx::ConnectOptions::connect(&options), relay).map(|(connection, ())| connection)
}

/// Passes on the plain messages by which both ends agree to use TLS.
async fn relay_request_for_tls(
    dialect: Dialect,
    driver: &mut (impl AsyncRead + AsyncWrite + Unpin),
    server: &mut TcpStream,
) -> io::Result<()> {
    if dialect == Dialect::Postgres {
        relay(driver, server, 8).await?;
        return relay(server, driver, 1).await.map(drop);
    }
    relay_packet(server, driver).await?;
    relay_packet(driver, server).await
}

async fn relay_packet(from: &mut (impl AsyncRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    let header = relay(from, to, 4).await?;
    let length = header.iter().take(3).rev().fold(0, |length, byte| length << 8 | usize::from(*byte));
    if length > MAX_GREETING_BYTES {
        return Err(io::Error::other("what answered is no MySQL server"));
    }
    relay(from, to, length).await.map(drop)
}

async fn relay(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    length: usize,
) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).await?;
    to.write_all(&bytes).await.map(|()| bytes)
}

fn provider() -> Result<Arc<CryptoProvider>, BoxDynError> {
    install_tls();
    Ok(CryptoProvider::get_default().ok_or("there is no provider of TLS")?.clone())
}

fn server_config() -> Result<ServerConfig, BoxDynError> {
    let made = rcgen::generate_simple_self_signed(["heddle".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let config = ServerConfig::builder_with_provider(provider()?).with_safe_default_protocol_versions()?;
    Ok(config.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key.into())?)
}

fn client_config(authority: &Authority) -> Result<ClientConfig, BoxDynError> {
    let certificates = |file: &Path| {
        let found: Option<Vec<_>> = CertificateDer::pem_file_iter(file).and_then(Iterator::collect).ok();
        found.filter(|found| !found.is_empty()).ok_or_else(|| format!("{} has no PEM certificate", file.display()))
    };
    let mut roots = RootCertStore::empty();
    certificates(&authority.file)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    let config = ClientConfig::builder_with_provider(provider()?).with_safe_default_protocol_versions()?;
    let config = match authority.checks_name {
        true => config.with_root_certificates(roots),
        false => {
            let verifier = AnyName(WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()?).build()?);
            config.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        }
    };
    Ok(match &authority.identity {
        Some((chain, key)) => config.with_client_auth_cert(certificates(chain)?, PrivateKeyDer::from_pem_file(key)?)?,
        None => config.with_no_client_auth(),
    })
}

/// For `verify-ca`. The name is the last thing that the inner verifier checks.
#[derive(Debug)]
struct AnyName(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self.0.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
