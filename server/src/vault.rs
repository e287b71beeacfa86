//! Encrypts stored secrets, and makes random tokens.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use chacha20poly1305::aead::{Aead, Generate, KeyInit, Payload};
use chacha20poly1305::{Key, XChaCha20Poly1305, XNonce};
use sha2::{Digest, Sha256};

pub const KEY_FILE: &str = "secret.key";

#[derive(Clone)]
pub struct Vault(XChaCha20Poly1305);

impl Vault {
    /// With the key in `HEDDLE_KEY`, or else in the data folder, where the first start creates it.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(KEY_FILE);
        let (digits, origin) = match std::env::var("HEDDLE_KEY") {
            Ok(digits) => (digits, "HEDDLE_KEY".to_owned()),
            Err(_) => {
                (key_file(&path).with_context(|| format!("cannot use {}", path.display()))?, path.display().to_string())
            }
        };
        let cipher = hex::decode(digits.trim()).ok().and_then(|key| XChaCha20Poly1305::new_from_slice(&key).ok());
        cipher.map(Self).with_context(|| format!("{origin} must hold 64 hex digits"))
    }

    /// `owner` is authenticated with the text, so that a sealed value cannot be moved to another object.
    pub fn seal(&self, owner: &str, text: &str) -> Result<String> {
        let nonce = XNonce::generate();
        let payload = Payload { msg: text.as_bytes(), aad: owner.as_bytes() };
        let sealed = self.0.encrypt(&nonce, payload).map_err(|_| anyhow!("cannot encrypt {owner}"))?;
        Ok(hex::encode(nonce) + &hex::encode(sealed))
    }

    pub fn unseal(&self, owner: &str, sealed: &str) -> Result<String> {
        let opened = hex::decode(sealed).ok().and_then(|bytes| {
            let (nonce, msg) = bytes.split_first_chunk()?;
            self.0.decrypt(&XNonce::from(*nonce), Payload { msg, aad: owner.as_bytes() }).ok()
        });
        let opened = opened.with_context(|| {
            format!(
                "the secrets of {owner} were stored with another key. Restore {KEY_FILE} or HEDDLE_KEY; \
                 if the key is lost, start once with --forget-secrets and enter them again."
            )
        })?;
        Ok(String::from_utf8(opened)?)
    }
}

fn key_file(path: &Path) -> std::io::Result<String> {
    if !path.try_exists()? {
        // Written aside first, so that a crash cannot leave half a key.
        let draft = path.with_extension("new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        writeln!(file, "{}", random_token())?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())?;
    }
    fs::read_to_string(path)
}

/// 256 random bits, as hex digits.
pub fn random_token() -> String {
    hex::encode(Key::generate())
}

/// Tokens are stored and compared as digests: a copy of the store opens no session, and timing tells nothing.
pub fn digest(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}
