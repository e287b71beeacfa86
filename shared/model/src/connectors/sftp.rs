use super::groups::Auth;
use super::{Connector, folder};
use crate::keys::{Keys, keys};

pub static CONNECTOR: Connector = Connector {
    name: "sftp",
    label: "SFTP",
    about: "A folder on an SFTP server. Its files are read and written [as local ones are](files.md#s3-and-sftp).",
    source: Source::declared,
    logins: &["ssh_key"],
    ..folder::REMOTE
};

keys! {
    pub struct Source {
        /// With the user, and the password if there is one. A path that starts with `/~/` is in the user's home.
        url: String = key("URL").url(&["sftp://"]).placeholder("sftp://user:password@host/outbox")
            .hint("`/~/outbox` is in the user's home. A password is stored encrypted and never shown again."),
        /// A key to log in with, in the place of a password or before it.
        auth: Option<Auth> = key("Login"),
        /// The fingerprint of the server's key, as `ssh-keygen -l` shows it. Blank: as in `~/.ssh/known_hosts`.
        host_key: Option<String> = key("Host Key").expands().placeholder("SHA256:…")
            .hint("Blank means as in `~/.ssh/known_hosts`. Test the connection to see the key that the server has.")
            .valid(|key| key.starts_with("SHA256:") || key.starts_with("${"), "must be a fingerprint that starts with SHA256:"),
    }
}
