//! A mail server that speaks just enough SMTP.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::CryptoProvider;

#[derive(Clone, Copy, PartialEq)]
pub enum Tls {
    None,
    Offered,
    /// It is offered, and then fails.
    Broken,
    FromTheStart,
}

#[derive(Clone, Debug, Default)]
pub struct Mail {
    pub greeting: String,
    pub is_encrypted: bool,
    pub login: String,
    pub to: Vec<String>,
    pub text: String,
}

#[derive(Clone)]
pub struct Smtp {
    pub port: u16,
    pub certificate: String,
    tls: Tls,
    acceptor: TlsAcceptor,
    mails: Arc<Mutex<Vec<Mail>>>,
    /// A recipient or a mail that holds these words gets this reply.
    refusal: Arc<Mutex<Option<(&'static str, &'static str)>>>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

impl Smtp {
    pub async fn start(tls: Tls) -> Self {
        heddle_runner::install_tls();
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let config = ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![made.cert.der().clone()], made.signing_key.into()).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, certificate) = (listener.local_addr().unwrap().port(), made.cert.pem());
        let (mails, refusal) = Default::default();
        let smtp = Self { port, certificate, tls, acceptor: Arc::new(config).into(), mails, refusal };
        let server = smtp.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(server.clone().converse(Box::new(stream)));
            }
        });
        smtp
    }

    pub fn mails(&self) -> Vec<Mail> {
        self.mails.lock().unwrap().clone()
    }

    pub fn refuse(&self, refusal: Option<(&'static str, &'static str)>) {
        *self.refusal.lock().unwrap() = refusal;
    }

    fn refusal_of(&self, text: &str) -> Option<&'static str> {
        self.refusal.lock().unwrap().filter(|(words, _)| text.contains(words)).map(|(_, reply)| reply)
    }

    async fn converse(self, mut stream: Box<dyn Stream>) -> io::Result<()> {
        let mut mail = Mail { is_encrypted: self.tls == Tls::FromTheStart, ..Mail::default() };
        if mail.is_encrypted {
            stream = Box::new(self.acceptor.accept(stream).await?);
        }
        let (mut stream, mut line) = (BufReader::new(stream), String::new());
        stream.write_all(b"220 ready\r\n").await?;
        while stream.read_line(&mut line).await? > 0 {
            let (verb, rest) = line.trim_end().split_once(' ').unwrap_or((line.trim_end(), ""));
            let reply = match verb {
                "EHLO" => {
                    mail.greeting = rest.to_owned();
                    let offers = self.tls != Tls::None && !mail.is_encrypted;
                    if offers { "250-hello\r\n250-STARTTLS\r\n250 AUTH PLAIN" } else { "250-hello\r\n250 AUTH PLAIN" }
                }
                "STARTTLS" if self.tls == Tls::Broken => "454 no key",
                "STARTTLS" => {
                    stream.write_all(b"220 go on\r\n").await?;
                    stream = BufReader::new(Box::new(self.acceptor.accept(stream.into_inner()).await?));
                    (mail.is_encrypted, line) = (true, String::new());
                    continue;
                }
                "AUTH" => {
                    mail.login = rest.to_owned();
                    "235 welcome"
                }
                "RCPT" => self.refusal_of(rest).unwrap_or_else(|| {
                    mail.to.push(rest["TO:".len()..].trim_matches(['<', '>']).to_owned());
                    "250 ok"
                }),
                "DATA" => {
                    stream.write_all(b"354 go on\r\n").await?;
                    while !mail.text.ends_with("\r\n.\r\n") && stream.read_line(&mut mail.text).await? > 0 {}
                    let (_, body) = mail.text.split_once("\r\n\r\n").unwrap();
                    self.refusal_of(body).unwrap_or_else(|| {
                        self.mails.lock().unwrap().push(mail.clone());
                        "250 queued"
                    })
                }
                _ => "250 ok",
            };
            stream.write_all(format!("{reply}\r\n").as_bytes()).await?;
            stream.flush().await?;
            line.clear();
        }
        Ok(())
    }
}
