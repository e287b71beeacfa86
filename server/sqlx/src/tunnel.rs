//! A connection that passes through Heddle's own code, for what the driver cannot do.
//!
//! The driver would trust the system's authorities beside a private one, and cannot answer MySQL's request for a file.
//! So it connects to a socket in a private folder, and its bytes go on over a connection that was made here.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use heddle_connector::install_tls;
use heddle_rows::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use sqlx::error::BoxDynError;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::backend::{Backend, Options};
use crate::endpoint::Endpoint;

/// The driver must see TLS on its own side too, or it would not send MySQL a password. It does not check this key.
static LOCAL_END: LazyLock<Result<Arc<ServerConfig>, String>> =
    LazyLock::new(|| server_config().map(Arc::new).map_err(|error| error.to_string()));

/// Either end of a tunnel, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

pub(crate) async fn connect<B: Backend>(
    options: Options<B>,
    (host, port): (&str, u16),
    endpoint: &Endpoint,
) -> sqlx::Result<B::Connection> {
    let listen = || {
        let folder =
            tempfile::Builder::new().prefix("heddle").permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
        let (options, socket) = B::through_socket(options.clone(), folder.path());
        UnixListener::bind(socket).map(|listener| (folder, options, listener))
    };
    let (_folder, options, listener) = match listen() {
        // Without a place for the socket, loads are only slower.
        Err(_) if endpoint.authority.is_none() => return sqlx::ConnectOptions::connect(&options).await,
        listening => listening?,
    };
    let connector = TlsConnector::from(Arc::new(client_config::<B>(endpoint).map_err(sqlx::Error::Tls)?));
    let host = host.trim_matches(['[', ']']);
    let mut server = TcpStream::connect((endpoint.parameter("hostaddr").as_deref().unwrap_or(host), port)).await?;
    server.set_nodelay(true)?;
    let relay = async {
        let (mut driver, _) = listener.accept().await?;
        if !B::relay_request_for_tls(&mut driver, &mut server).await? {
            if endpoint.authority.is_some() {
                return Err(sqlx::Error::Tls("the server does not support TLS".into()));
            }
            tokio::spawn(B::relay_session(driver, server, false));
            return Ok(());
        }
        let acceptor = TlsAcceptor::from(LOCAL_END.clone().map_err(|problem| sqlx::Error::Tls(problem.into()))?);
        let name = endpoint.parameter("tls-sni-servername").unwrap_or_else(|| host.to_owned());
        let name = ServerName::try_from(name).map_err(|error| sqlx::Error::Tls(error.into()))?;
        // This comes first, so that it is the driver which reports a server without TLS.
        let driver = acceptor.accept(driver).await?;
        tokio::spawn(B::relay_session(driver, connector.connect(name, server).await?, true));
        Ok(())
    };
    tokio::try_join!(sqlx::ConnectOptions::connect(&options), relay).map(|(connection, ())| connection)
}

/// Passes on so many bytes, and returns them.
pub async fn relay(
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

fn client_config<B: Backend>(endpoint: &Endpoint) -> Result<ClientConfig, BoxDynError> {
    let certificates = |file: &Path| {
        let found: Option<Vec<_>> = CertificateDer::pem_file_iter(file).and_then(Iterator::collect).ok();
        found.filter(|found| !found.is_empty()).ok_or_else(|| format!("{} has no PEM certificate", file.display()))
    };
    let (mut roots, mut trusted) = (RootCertStore::empty(), Vec::new());
    let [.., verify_ca, verify_full] = B::URL_RULES.tls_modes;
    let verifies = endpoint.parameter("sslmode").is_some_and(|mode| mode == verify_ca || mode == verify_full);
    if let Some(authority) = &endpoint.authority {
        trusted = certificates(&authority.file)?;
        trusted.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
    } else if verifies {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()?);
    let verifier = Verifier {
        chains: verifies.then(|| chains.build()).transpose()?,
        algorithms: provider()?.signature_verification_algorithms,
        trusted,
        checks_name: endpoint.authority.as_ref().is_none_or(|authority| authority.checks_name),
    };
    let config = ClientConfig::builder_with_provider(provider()?).with_safe_default_protocol_versions()?;
    let config = config.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match endpoint.parameter("ssl-cert").zip(endpoint.parameter("ssl-key")) {
        Some((chain, key)) => {
            config.with_client_auth_cert(certificates(chain.as_ref())?, PrivateKeyDer::from_pem_file(key)?)?
        }
        None => config.with_no_client_auth(),
    })
}

/// Adds `verify-ca`, and a certificate that is its own authority, as `openssl req -x509` makes it.
#[derive(Debug)]
struct Verifier {
    /// Nothing for the modes that only encrypt.
    chains: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
    trusted: Vec<CertificateDer<'static>>,
    checks_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };
        let is_trusted = self.trusted.iter().any(|trusted| trusted.as_ref() == certificate.as_ref());
        let verdict = match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // Its dates have been checked by then.
            Err(error) if is_trusted && error.to_string().contains("CaUsedAsEndEntity") => {
                verify_server_name(&certificate.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        };
        match verdict {
            // The name is the last thing that is checked.
            Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if !self.checks_name =>
            {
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
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
