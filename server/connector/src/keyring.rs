//! Where tokens that replace one another are kept, so that all who use a login have its latest.

use async_trait::async_trait;
use heddle_rows::Result;

/// So long a holder has to give a token back.
pub const TOKEN_LEASE: std::time::Duration = std::time::Duration::from_secs(120);

/// A key is a digest of the login's own secrets, so only one who has those can ask for it.
#[async_trait]
pub trait Keyring: Send + Sync {
    /// Waits until nobody else holds it. Nothing if none has been stored.
    async fn take(&self, key: &str) -> Result<Option<String>>;

    /// Ends the hold. A new value is durable, and encrypted, when this returns.
    async fn give_back(&self, key: &str, new: Option<&str>) -> Result<()>;
}
