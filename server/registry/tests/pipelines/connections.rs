//! The ways to PostgreSQL that `psql` knows: a pooler, several hosts, a socket, and certificates as its manual makes them.

use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

use crate::databases::Bench;
use crate::support::until;

/// PgBouncer before the bench's database. It also listens on a socket in its folder.
struct Pooler {
    process: Child,
    port: u16,
    folder: TempDir,
}

impl Pooler {
    /// `prepare` is a script that runs in its folder first.
    async fn start(bench: &Bench, prepare: &str, settings: &str) -> Self {
        let (folder, server) = (TempDir::new().unwrap(), url::Url::parse(&bench.url("pg")).unwrap());
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let login = format!("user={} password={}", server.username(), server.password().unwrap());
        let target = format!("host=127.0.0.1 port={} dbname={} {login}", server.port().unwrap(), &server.path()[1..]);
        let own =
            format!("listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir = {}", folder.path().display());
        let file = format!("[databases]\ndb = {target}\n[pgbouncer]\n{own}\nauth_type = any\n{settings}\n");
        std::fs::write(folder.path().join("ini"), file).unwrap();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        // It refuses to run as root.
        let script = format!(
            "{prepare} chmod a+r *; [ $(id -u) = 0 ] && user='-u postgres'; PATH=$PATH:/usr/sbin exec pgbouncer $user ini"
        );
        let process =
            Command::new("sh").args(["-c", &script]).current_dir(&folder).stderr(Stdio::null()).spawn().unwrap();
        until(async || folder.path().join(format!(".s.PGSQL.{port}")).exists()).await;
        Self { process, port, folder }
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

async fn ask(bench: &mut Bench, url: &str) -> Result<(), String> {
    bench.source("way", json!({"kind": "postgres", "url": url}));
    let preview = bench.preview(json!({"from": {"source": "way", "query": "select 1 as n"}}), 1).await;
    preview.map(|preview| assert_eq!(preview.rows.len(), 1)).map_err(|error| error.message)
}

#[tokio::test]
async fn rows_go_through_a_pooler_in_either_mode_with_every_digit() {
    for settings in ["", "pool_mode = transaction\ndefault_pool_size = 2"] {
        let mut bench = Bench::with_postgres().await;
        let database = bench.url("pg").rsplit_once('/').unwrap().1.to_owned();
        bench.postgres(&format!("alter database {database} set extra_float_digits = 0; create table s as select 1 as id, 0.1::float8 + 0.2 as x")).await;
        let pooler = Pooler::start(&bench, "", settings).await;
        bench.source(
            "pooled",
            json!({"kind": "postgres", "url": format!("postgres://me@127.0.0.1:{}/db", pooler.port)}),
        );
        for round in 2..6 {
            let (from, to) = (
                json!({"source": "pooled", "table": "s", "cursor": "id"}),
                json!({"source": "pooled", "mode": "upsert", "key": ["id"]}),
            );
            bench.run(json!({"from": from, "to": to})).await;
            // Another process, whose statements meet those of this one in the pooler's sessions.
            bench.runner.connectors().close().await;
            bench.postgres(&format!("insert into s values ({round}, 1)")).await;
        }
        assert_eq!(bench.postgres("select count(*) from t join s using (id, x)").await, ["4"]);
    }
}

#[tokio::test]
async fn a_url_may_have_several_hosts_or_a_socket() {
    let mut bench = Bench::with_postgres().await;
    let pooler = Pooler::start(&bench, "", "").await;
    let (port, folder) = (pooler.port, pooler.folder.path().to_str().unwrap());
    // A port that is bound and takes no connections.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead = closed.local_addr().unwrap().port();
    for url in [
        format!("postgres://me@127.0.0.1:{dead},127.0.0.1:{port}/db"),
        format!(
            "postgres:///db?user=me&host=127.0.0.1,127.0.0.1&port={dead},{port}&target_session_attrs=prefer-standby"
        ),
        format!("postgres://me:secret@:{port}/db?host={folder}"),
        format!("postgres://me@{}:{port}/db", folder.replace('/', "%2F")),
    ] {
        assert_eq!(ask(&mut bench, &url).await, Ok(()), "{url}");
    }
    let url = format!("postgres://me@127.0.0.1:{dead},127.0.0.1:{port}/db?target_session_attrs=standby");
    let error = ask(&mut bench, &url).await.unwrap_err();
    assert!(error.contains(&format!("127.0.0.1:{dead}: ")) && error.contains("is not a standby"), "{error}");
    let error = ask(&mut bench, &format!("postgres://me@:{dead}/db?host={folder}")).await.unwrap_err();
    assert!(error.contains(&format!("cannot connect to {folder}:{dead}")), "{error}");
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_if_it_is_the_one_that_is_named() {
    let mut bench = Bench::with_postgres().await;
    let make = |name, more| {
        format!(
            "openssl req -new -x509 -days 2 -nodes -text -out {name}.crt -keyout {name}.key -subj /CN=localhost {more};"
        )
    };
    for (extension, with_name) in
        [("", Some("only as its common name")), ("-addext subjectAltName=DNS:localhost", None)]
    {
        let tls = "client_tls_sslmode = require\nclient_tls_cert_file = server.crt\nclient_tls_key_file = server.key";
        let pooler = Pooler::start(&bench, &(make("server", extension) + &make("other", extension)), tls).await;
        let file = |name| format!("sslrootcert={}/{name}.crt", pooler.folder.path().display());
        for (parameters, problem) in [
            ("sslmode=require".to_owned(), None),
            (format!("sslmode=verify-ca&{}", file("server")), None),
            (format!("sslmode=verify-full&{}", file("server")), with_name),
            (format!("sslmode=verify-ca&{}", file("other")), Some("must name that very certificate")),
        ] {
            let error =
                ask(&mut bench, &format!("postgres://me@localhost:{}/db?hostaddr=127.0.0.1&{parameters}", pooler.port))
                    .await
                    .err();
            let is_right = error
                .as_ref()
                .zip(problem)
                .map_or(error.is_none() && problem.is_none(), |(error, words)| error.contains(words));
            assert!(is_right, "{parameters}: {error:?}");
        }
    }
}
