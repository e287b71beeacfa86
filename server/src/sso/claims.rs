//! What a provider has said of a person.

use serde_json::Value;

/// The ID token's claims, and then those of each further answer. The first to have a claim counts.
pub struct Claims(pub Vec<Value>);

impl Claims {
    /// Never an address that the provider has not verified, since anyone may have typed it in.
    pub fn name(&self) -> Option<&str> {
        // Amazon Cognito sends this flag as text.
        let is_unverified = |claims: &&Value| claims["email_verified"] == false || claims["email_verified"] == "false";
        let unverified = || self.0.iter().filter(is_unverified).filter_map(|claims| claims["email"].as_str());
        let names = ["preferred_username", "email"].into_iter();
        let mut names = names.flat_map(|name| self.0.iter().filter_map(move |claims| claims[name].as_str()));
        names.find(|name| !unverified().any(|address| address.eq_ignore_ascii_case(name)))
    }

    /// `claim` is a name, or a JSON pointer.
    pub fn groups(&self, claim: &str) -> Option<Vec<&str>> {
        self.0.iter().find_map(|claims| match claims.get(claim).or_else(|| claims.pointer(claim))? {
            Value::String(one) => Some(vec![one.as_str()]),
            many => Some(many.as_array()?.iter().filter_map(Value::as_str).collect()),
        })
    }

    /// Where a claim is that an answer only refers to: see section 5.6.2 of OpenID Connect Core.
    pub fn source_of(&self, claim: &str) -> Option<&Value> {
        let name = claim.strip_prefix('/').and_then(|path| path.split('/').next()).unwrap_or(claim);
        self.0.iter().find_map(|claims| Some(&claims["_claim_sources"][claims["_claim_names"][name].as_str()?]))
    }

    /// Whether there are groups that have been left out. Microsoft Entra may say so with `hasgroups`.
    pub fn withholds(&self, claim: &str) -> bool {
        self.source_of(claim).is_some() || claim == "groups" && self.0.iter().any(|claims| claims["hasgroups"] == true)
    }
}
