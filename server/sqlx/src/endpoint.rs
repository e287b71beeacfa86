//! A database server's URL, with each of its parameters honoured or refused. The driver ignores those that it does not
//! know, and `?schema=staging` would then replace a table in `public`.

use std::hash::Hash;
use std::time::Duration;

use heddle_connector::Environment;
use heddle_rows::{Error, Result, excerpt};
use url::Url;

use crate::tls::{self, Authority};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_secs(15);
const MAX_SECONDS: u64 = 3_600;

/// How the URLs of one kind of server differ from those of others.
pub struct UrlRules {
    /// An error for one that Heddle cannot honour.
    pub parameter: fn(String, String) -> Result<Parameter>,
    /// The driver's names for the TLS modes `disable`, `prefer`, `allow`, `require`, `verify-ca` and `verify-full`.
    pub tls_modes: [&'static str; 6],
    /// The TLS parameters that the environment gives where the URL says nothing, each with its variable.
    pub tls_variables: &'static [(&'static str, &'static str)],
}

/// Who honours a parameter.
pub enum Parameter {
    Driver(String, String),
    Demand(Demand),
    /// The same, unless no server meets it.
    Preference(Demand),
    /// It asks for what Heddle does anyway.
    Needless,
}

/// A condition on the server, as SQL, and what it asks for, as the rest of a sentence.
pub type Demand = (&'static str, &'static str);

/// One of the servers that a URL names.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Candidate {
    pub url: Url,
    pub demand: Option<Demand>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// With only the parameters that the driver knows.
    pub url: Url,
    /// The only authority that may have signed the server's certificate, if the URL names one.
    pub(crate) authority: Option<Authority>,
    pub(crate) connect_timeout: Duration,
    /// After so long without traffic, a connection is checked.
    pub keepalive: Duration,
    /// In the order in which they are tried. There is at least one.
    pub(crate) candidates: Vec<Candidate>,
}

impl Endpoint {
    pub(crate) fn new(url: Url, rules: &UrlRules, environment: &Environment) -> Result<Self> {
        let tls::Settled { mut pairs, others, authority } =
            tls::settle(&url, rules.tls_modes, rules.tls_variables, environment)?;
        let mut endpoint =
            Self { url, authority, connect_timeout: CONNECT_TIMEOUT, keepalive: KEEPALIVE, candidates: Vec::new() };
        let mut demands = vec![None];
        for (key, value) in others {
            match key.as_str() {
                "connect_timeout" => endpoint.connect_timeout = seconds(&key, &value)?,
                "keepalives_idle" => endpoint.keepalive = seconds(&key, &value)?,
                // Heddle caches no statements.
                "statement-cache-capacity" => {}
                _ => match (rules.parameter)(key, value)? {
                    Parameter::Driver(key, value) => pairs.push((key, value)),
                    Parameter::Demand(demand) => demands = vec![Some(demand)],
                    Parameter::Preference(demand) => demands = vec![Some(demand), None],
                    Parameter::Needless => {}
                },
            }
        }
        endpoint.url.query_pairs_mut().clear().extend_pairs(pairs);
        let urls = endpoint.one_for_each_host()?;
        let demands = demands.iter().skip(usize::from(urls.len() == 1 && demands.len() > 1));
        let candidates = demands.flat_map(|&demand| urls.iter().map(move |url| Candidate { url: url.clone(), demand }));
        Ok(Self { candidates: candidates.collect(), ..endpoint })
    }

    /// `host` and `port` may be lists with commas. A blank item has its default, and a single port is for all hosts.
    fn one_for_each_host(&self) -> Result<Vec<Url>> {
        let [hosts, ports] = ["host", "port"].map(|name| self.parameter(name).unwrap_or_default());
        let [hosts, ports] = [&hosts, &ports].map(|list| Vec::from_iter(list.split(',')));
        if ports.len() != 1 && ports.len() != hosts.len() {
            return Err(Error::new("the URL must have one port, or as many as it has hosts"));
        }
        if hosts.len() == 1 {
            return Ok(vec![self.url.clone()]);
        }
        let url = |(host, port): (&&str, &&str)| {
            let mut url = self.url.clone();
            _ = url.set_port(None);
            let others = self.url.query_pairs().filter(|(key, _)| key != "host" && key != "port");
            let own = [("host", *host), ("port", *port)].into_iter().filter(|(_, value)| !value.is_empty());
            url.query_pairs_mut().clear().extend_pairs(others).extend_pairs(own);
            url
        };
        Ok(hosts.iter().zip(ports.iter().cycle()).map(url).collect())
    }

    /// The value that the driver gets for a parameter.
    pub fn parameter(&self, name: &str) -> Option<String> {
        self.url.query_pairs().filter(|(key, _)| key == name).last().map(|(_, value)| value.into_owned())
    }
}

fn seconds(key: &str, value: &str) -> Result<Duration> {
    let seconds = value.parse().ok().filter(|seconds| (1..=MAX_SECONDS).contains(seconds));
    let invalid = || Error::new(format!("`{key}` in the URL must be from 1 to {MAX_SECONDS} seconds"));
    seconds.map(Duration::from_secs).ok_or_else(invalid)
}

/// The value may be a secret, and is not shown.
pub fn unknown_parameter(key: &str) -> Error {
    Error::new(format!("Heddle cannot do what the URL's parameter {} asks; take it out", excerpt(key)))
}
