use super::groups::Auth;
use super::{Connector, folder, http};
use crate::keys::{Keys, keys};

pub static CONNECTOR: Connector = Connector {
    name: "s3",
    label: "S3",
    about: "A bucket of Amazon S3, or of a store like it, such as MinIO or R2. Its objects are read and written \
        [as files are](files.md#s3-and-sftp).",
    source: Source::declared,
    logins: &["keys", "instance"],
    ..folder::REMOTE
};

keys! {
    pub struct Source {
        /// The bucket, and perhaps a prefix that stands for a folder.
        url: String = key("URL").url(&["s3://"]).placeholder("s3://bucket/prefix"),
        /// The store's own address. Blank: AWS.
        endpoint: Option<String> = key("Endpoint").expands().placeholder("AWS")
            .hint("For another store than AWS, such as `https://minio.example.com`.")
            .valid(
                |url| url.starts_with("${") || http::SCHEMES.iter().any(|scheme| url.starts_with(scheme)),
                "must start with https:// or http://"
            )
            .valid(|url| !url.contains('@'), "may not hold a user or password; use `auth`"),
        /// The bucket's. Blank: `us-east-1`.
        region: Option<String> = key("Region").beside().expands().placeholder("us-east-1"),
        /// How Heddle logs in. Blank: not at all, as for a public bucket.
        auth: Option<Auth> = key("Login"),
        /// A PEM file whose authorities are trusted beside the system's.
        ca_file: Option<String> = key("CA File").expands()
            .hint("Optional. A PEM file with a private authority, trusted beside the system's."),
    }
}
