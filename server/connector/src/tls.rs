//! What all clients and listeners need to know of the network.

use url::{Host, Url};

/// No proxy stands between a machine and itself.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Chooses the cryptography behind TLS, which must be done before any HTTP client is built.
pub fn install_tls() {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is the one provider of this build")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if a provider is installed already.
    _ = provider.install_default();
}
