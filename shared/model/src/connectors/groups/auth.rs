//! A source's `auth`. Each connector takes some of its kinds.

use std::collections::BTreeMap;

use crate::connectors::http::SCHEMES;
use crate::keys::{Context, Entry, choices, keys};
use crate::secrets;

const SECRET: &str = "Stored encrypted and never shown again. `${NAME}` reads the server's environment instead.";
const OAUTH: &str = "applies to the kind `oauth` only";
const ACCESS_KEYS: &str = "applies to the kind `keys` only";

keys! {
    pub struct Auth {
        /// For an API: `basic`, `bearer` or `oauth`. For S3: `keys`, or `instance` for the role of the machine or the
        /// container. For SFTP: `ssh_key`.
        kind: AuthKind = tag("Login").blank("None")
            .adapt(|at, form| {
                form.choices.retain(|(kind, _)| kinds_of(at).contains(&kind.as_str()));
                if kinds_of(at).contains(&"ssh_key") {
                    form.control.blank = Some("The password in the URL");
                }
            })
            .rule(|check| {
                let kinds = kinds_of(&check.at);
                let is_foreign = check.text().is_some_and(|kind| !kinds.contains(&kind));
                check.error_if(is_foreign, format!("must be `{}` for this kind of source", kinds.join("` or `")));
            }),
        /// Without a password it counts as a secret, as an API key is.
        user: Option<String> = key("User").required("").expands()
            .only_if(|at| kind(at) == AuthKind::Basic, "applies to the kind `basic` only"),
        /// A private key, on the machine that runs the pipeline.
        file: Option<String> = key("Key File").required("").expands().placeholder("keys/id_ed25519")
            .hint("On the machine that runs the pipeline.")
            .only_if(|at| kind(at) == AuthKind::SshKey, "applies to the kind `ssh_key` only"),
        /// That of `user`, or the passphrase of `file`.
        password: Option<String> = key("Password").entry(Entry::Verbatim).expands().hint(SECRET)
            .only_if(
                |at| matches!(kind(at), AuthKind::Basic | AuthKind::SshKey),
                "applies to the kinds `basic` and `ssh_key` only"
            ),
        /// The access key's ID.
        id: Option<String> = key("Key ID").required("").expands().only_if(|at| kind(at) == AuthKind::Keys, ACCESS_KEYS),
        /// That of `id`.
        secret: Option<String> = key("Secret Key").required("").expands().hint(SECRET)
            .only_if(|at| kind(at) == AuthKind::Keys, ACCESS_KEYS),
        /// What follows `Bearer`, where it is required, or the session token of temporary keys.
        token: Option<String> = key("Token").expands().hint(SECRET).required_if(|at| kind(at) == AuthKind::Bearer, "")
            .adapt(|at, form| form.placeholder = if kind(at) == AuthKind::Keys { "Only for temporary keys" } else { "" }.into())
            .only_if(
                |at| matches!(kind(at), AuthKind::Bearer | AuthKind::Keys),
                "applies to the kinds `bearer` and `keys` only"
            ),
        /// Where tokens are asked for.
        token_url: Option<String> = key("Token URL").url(SCHEMES).placeholder("https://example.com/oauth/token")
            .valid(
                |url| secrets::user_info(url).is_none(),
                "may not hold a user or password; use `client_id` and `client_secret`"
            )
            .only_if(is_oauth, OAUTH),
        /// Under which the API knows Heddle.
        client_id: Option<String> = key("Client ID").required("").expands().only_if(is_oauth, OAUTH),
        /// What the token is asked for.
        scope: Option<String> = key("Scope").beside().expands().placeholder("Optional").only_if(is_oauth, OAUTH),
        /// That of `client_id`. It is required, unless there is a `refresh_token`.
        client_secret: Option<String> = key("Client Secret").expands().hint(SECRET).only_if(is_oauth, OAUTH)
            .required_if(|at| at.read::<Auth>().refresh_token.is_none(), ""),
        /// Tokens are asked for with this, and not with the client's credentials alone. If the API replaces it, Heddle
        /// keeps the new one, until this is changed.
        refresh_token: Option<String> = key("Refresh Token").expands().placeholder("Optional").hint(SECRET)
            .only_if(is_oauth, OAUTH),
        /// More fields for the form that asks for a token, such as `audience`. They may replace `grant_type`.
        params: BTreeMap<String, String> = key("More Fields").pairs("field").hint("Such as `audience`.")
            .only_if(is_oauth, OAUTH),
    }
}

choices! {
    #[derive(Default)]
    pub enum AuthKind {
        #[default]
        Basic = "basic": "User and password",
        Bearer = "bearer": "Bearer token",
        Oauth = "oauth": "OAuth 2",
        Keys = "keys": "Access keys",
        Instance = "instance": "The role of the machine or the container",
        SshKey = "ssh_key": "SSH key",
    }
}

impl Auth {
    /// Each key that is set, with its text.
    pub fn values(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let keys = [
            ("user", &self.user),
            ("password", &self.password),
            ("id", &self.id),
            ("secret", &self.secret),
            ("token", &self.token),
            ("token_url", &self.token_url),
            ("client_id", &self.client_id),
            ("client_secret", &self.client_secret),
            ("refresh_token", &self.refresh_token),
            ("scope", &self.scope),
        ];
        keys.into_iter().filter_map(|(key, text)| Some((key, text.as_deref()?)))
    }
}

fn kind(at: &Context<'_>) -> AuthKind {
    at.read::<Auth>().kind
}

fn is_oauth(at: &Context<'_>) -> bool {
    kind(at) == AuthKind::Oauth
}

fn kinds_of(at: &Context<'_>) -> &'static [&'static str] {
    at.connector.logins
}
