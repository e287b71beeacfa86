//! A real server, which others wrote.

use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::support::{Finished, Project, free_port, sqlite_value, until};

struct Datasette(Child);

impl Drop for Datasette {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn datasette_is_written_in_batches_and_read_with_its_children() {
    let write = json!({
        "source": "api", "path": "/shop/customers/-/insert", "batch_size": 100, "body": r#"{"rows": {{ rows }}, "return": true}"#,
        "into": "stored", "results": {"rows": "/rows", "match": "name"},
    });
    let steps = json!([{"write": write}, {"set": {"id": "stored.id"}}]);
    let mut project = Project::new(json!({"from": {"source": "files", "file": "names.csv"}, "steps": steps}));
    std::fs::write(
        project.path("names.csv"),
        (1..=250).fold("name\n".to_owned(), |csv, n| csv + &format!("Zoë {n}\n")),
    )
    .unwrap();
    project.sql(
        "shop.db",
        "create table customers (id integer primary key, name text unique);
         create table orders (no integer primary key, customer integer);
         with recursive n (no) as (select 1 union all select no + 1 from n where no < 30) insert into orders select no, no % 3 + 1 from n",
    );
    let (program, port) =
        (std::env::var("HEDDLE_TEST_DATASETTE").expect("run the tests through scripts/with-servers"), free_port());
    let token = Finished::of(Command::new(&program).args(["create-token", "root", "--secret", "s"])).out;
    let mut serve = Command::new(program);
    serve.arg(project.path("shop.db")).args(["--secret", "s", "--root", "--port", &port.to_string()]);
    let _server = Datasette(serve.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    until("Datasette to listen", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok()).await;
    project.config["sources"]["api"] = json!({"kind": "http", "url": format!("http://127.0.0.1:{port}"), "auth": {"kind": "bearer", "token": token.trim()}});

    assert_eq!(project.succeed(&[]), 250);
    let pairs = |file, table| {
        sqlite_value::<String>(&project.path(file), &format!("select group_concat(id || name) from {table}"))
    };
    assert_eq!(pairs("data/warehouse.db", "p"), pairs("shop.db", "customers"));
    assert!(project.fail(&[]).contains("UNIQUE constraint failed"));

    let list = |path| json!({"source": "api", "path": path, "rows": "/rows", "paginate": {"kind": "token", "next": "/next", "param": "_next"}});
    let mut orders = list("/shop/orders.json?_size=4&customer={{ id }}");
    orders["into"] = json!("order");
    let steps =
        json!([{"filter": "id % 100 < 4"}, {"each": orders}, {"flatten": "order"}, {"set": {"id": "order_no"}}]);
    *project.pipeline() = json!({"from": list("/shop/customers.json?_size=100"), "steps": steps, "threads": 4});
    project.rename("orders");
    assert_eq!((project.succeed(&[]), project.counts("orders")), (30, (30, 30)));
}
