//! The recipes of `docs/services.md`, each against a mock that pages, limits and refuses as the service's own docs say.

use std::path::Path;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use heddle_model::{FailedRow, Page, Run};
use serde_json::{Value, json};

use super::{Asked, mock};
use crate::manual::{ROOT, blocks};
use crate::support::{Server, StoreKind, sqlite_value};

/// What each mock keeps.
#[derive(Default)]
struct Seen {
    requests: usize,
    /// The value from which the last request wanted changes.
    since: String,
    written: Vec<Value>,
}

impl Seen {
    /// Counts a request, of which the third meets the service's limit.
    fn is_limited(&mut self) -> bool {
        self.requests += 1;
        self.requests == 3
    }
}

struct Recipe {
    server: Server,
    seen: Arc<Mutex<Seen>>,
}

impl Recipe {
    async fn start(service: &str, answer: fn(&mut Seen, &Asked) -> Response) -> Self {
        let (url, seen) = mock(Seen::default(), answer).await;
        let mut all = blocks(&Path::new(ROOT).join("docs/services.md"), "toml").into_iter();
        let recipe = all.find(|block| block.starts_with(&format!("[sources.{service}]"))).unwrap();
        let mut parts = recipe.split("https://");
        let start = parts.next().unwrap().to_owned();
        let file = parts.fold(start, |file, rest| file + &url + &rest[rest.find(['/', '"']).unwrap()..]);
        let mut server = Server::prepare(StoreKind::Sqlite, &["--config", "heddle.toml"]).await;
        server.write("heddle.toml", &file);
        server
            .environment
            .extend(["CLIENT_ID", "CLIENT_SECRET", "REFRESH_TOKEN", "TOKEN"].map(|name| (name, format!("the-{name}"))));
        let server = server.started().await;
        let people = "create table people (id integer, email text, last_name text);
            insert into people values (1, 'ann@example.com', 'Ash'), (2, 'nobody', 'Birch'), (3, 'cy@example.com', 'Cedar')";
        rusqlite::Connection::open(server.path("data/warehouse.db")).unwrap().execute_batch(people).unwrap();
        Self { server, seen }
    }

    fn value(&self, query: &str) -> String {
        sqlite_value(&self.server.path("data/warehouse.db"), &format!("select cast(({query}) as text)"))
    }

    /// Twice, which must not add a row. Returns where the second began.
    async fn pull(&self, pipeline: &str, rows: usize) -> String {
        for _ in 0..2 {
            assert_eq!(self.server.run_to_end(&format!("pipelines/{pipeline}")).await.error, None);
            assert_eq!(self.value(&format!("select count(*) from {pipeline}")), rows.to_string());
        }
        self.seen.lock().unwrap().since.clone()
    }

    /// Of the three people, the service refuses the second.
    async fn push(&self, cause: &str) {
        let Run { id, rows_written, .. } = self.server.run_to_end("pipelines/push").await;
        let failed = self.server.get::<Page<FailedRow>>(&format!("/runs/{id}/failed_rows")).await.items;
        assert!(matches!(&failed[..], [row] if row.number == 2 && row.error.contains(cause)), "{failed:?}");
        assert_eq!((rows_written, self.seen.lock().unwrap().written.len()), (2, 2));
    }
}

/// Of five records, with the place of the next page if there is one.
fn page(start: usize, record: impl Fn(usize) -> Value) -> (Vec<Value>, Option<usize>) {
    ((start + 1..=5).take(2).map(record).collect(), Some(start + 2).filter(|next| *next < 5))
}

fn refuse(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

fn has_at(email: &Value) -> bool {
    email.as_str().unwrap().contains('@')
}

fn salesforce(seen: &mut Seen, asked: &Asked) -> Response {
    let path = asked.uri.path().trim_start_matches("/services/data/v60.0");
    if path == "/services/oauth2/token"
        && asked.field("refresh_token").is_some_and(|token| token == "the-REFRESH_TOKEN")
    {
        // It does not say how long a token lasts.
        return Json(json!({"access_token": "session", "token_type": "Bearer", "issued_at": "1"})).into_response();
    } else if asked.header("authorization") != "Bearer session" || seen.is_limited() {
        return refuse(401, json!([{"message": "Session expired or invalid", "errorCode": "INVALID_SESSION_ID"}]));
    } else if asked.method == "PATCH" && path == "/composite/sobjects/Contact/Person_Id__c" {
        let result = |record: &Value| {
            if record["attributes"]["type"] != "Contact" || !has_at(&record["Email"]) {
                return json!({"success": false, "errors": [{"statusCode": "INVALID_EMAIL_ADDRESS", "message": "Email: invalid", "fields": ["Email"]}]});
            }
            seen.written.push(record.clone());
            json!({"id": format!("003x{}", record["Person_Id__c"]), "success": true, "errors": [], "created": true})
        };
        return Json(Vec::from_iter(asked.json()["records"].as_array().unwrap().iter().map(result))).into_response();
    }
    if let Some(query) = asked.field("q") {
        seen.since = query.split_once(">= ").unwrap().1.to_owned();
    }
    let record = |n| json!({"attributes": {"type": "Account"}, "Id": format!("001x{n}"), "Name": "Acme", "SystemModstamp": format!("2026-01-0{n}T10:00:00.000+0000")});
    let (records, next) = page(path.strip_prefix("/query/01g-").map_or(0, |start| start.parse().unwrap()), record);
    let mut reply = json!({"totalSize": 5, "done": next.is_none(), "records": records});
    next.inspect(|next| reply["nextRecordsUrl"] = json!(format!("/services/data/v60.0/query/01g-{next}")));
    Json(reply).into_response()
}

#[tokio::test(flavor = "multi_thread")]
async fn salesforce_is_pulled_and_pushed() {
    let recipe = Recipe::start("salesforce", salesforce).await;
    assert_is_in_the_last_days(&recipe.pull("accounts", 5).await);
    recipe.push("Email: invalid").await;
    assert_eq!(recipe.value("select group_concat(id || ' ' || salesforce_id) from contact_ids"), "1 003x1,3 003x3");
}

#[track_caller]
fn assert_is_in_the_last_days(since: &str) {
    let time: jiff::Timestamp = since.parse().unwrap_or_else(|_| panic!("{since:?} is no time"));
    assert!(
        ("2026-01-04".."2026-01-05T10:00:01").contains(&time.to_string().as_str()) && since.contains('T'),
        "{since}"
    );
}

fn hubspot(seen: &mut Seen, asked: &Asked) -> Response {
    let body = asked.json();
    if asked.header("authorization") != "Bearer the-TOKEN" {
        return refuse(401, json!({"status": "error", "category": "INVALID_AUTHENTICATION"}));
    } else if seen.is_limited() {
        return refuse(429, json!({"status": "error", "errorType": "RATE_LIMIT", "policyName": "SECONDLY"}));
    } else if asked.uri.path() == "/crm/v3/objects/contacts/batch/upsert" {
        let inputs = body["inputs"].as_array().unwrap().iter();
        seen.written.extend(inputs.filter(|input| input["idProperty"] == "email" && has_at(&input["id"])).cloned());
        let result = |input: &Value| json!({"id": "51", "new": true, "properties": {"email": input["id"], "lastname": input["properties"]["lastname"]}});
        let errors = json!([{"status": "error", "category": "VALIDATION_ERROR", "message": "INVALID_EMAIL"}]);
        let results = Vec::from_iter(seen.written.iter().rev().map(result));
        return refuse(207, json!({"status": "COMPLETE", "results": results, "numErrors": 1, "errors": errors}));
    }
    seen.since = body["filterGroups"][0]["filters"][0]["value"].as_str().unwrap().to_owned();
    let record = |n: usize| json!({"id": n.to_string(), "properties": {"email": format!("{n}@example.com")}, "updatedAt": format!("2026-01-0{n}T10:00:00.000Z")});
    let (results, next) = page(body["after"].as_str().map_or(0, |after| after.parse().unwrap()), record);
    let mut reply = json!({"total": 5, "results": results});
    next.inspect(|next| reply["paging"] = json!({"next": {"after": next.to_string()}}));
    Json(reply).into_response()
}

#[tokio::test(flavor = "multi_thread")]
async fn hubspot_is_searched_and_pushed() {
    let recipe = Recipe::start("hubspot", hubspot).await;
    assert_is_in_the_last_days(&recipe.pull("contacts", 5).await);
    assert_eq!(recipe.value("select max(properties_email) from contacts"), "5@example.com");
    recipe.push("no item").await;
}

fn dynamics(seen: &mut Seen, asked: &Asked) -> Response {
    let error = |code: &str, message: &str| json!({"error": {"code": code, "message": message}});
    if asked.uri.path().ends_with("/token") && asked.field("scope").is_some_and(|scope| scope.ends_with("/.default")) {
        return Json(json!({"token_type": "Bearer", "expires_in": 3599, "access_token": "jwt"})).into_response();
    } else if asked.header("authorization") != "Bearer jwt" || asked.header("odata-version") != "4.0" {
        return StatusCode::UNAUTHORIZED.into_response();
    } else if seen.is_limited() {
        return ([("retry-after", "1")], refuse(429, error("0x80072322", "Number of requests exceeded the limit")))
            .into_response();
    } else if asked.method == "PATCH" && !has_at(&asked.json()["emailaddress1"]) {
        return refuse(400, error("0x80040265", "The address is not valid"));
    } else if asked.method == "PATCH" && asked.uri.path().starts_with("/api/data/v9.2/contacts(new_personid=") {
        seen.written.push(asked.json());
        return StatusCode::NO_CONTENT.into_response();
    }
    if let Some(filter) = asked.field("$filter") {
        seen.since = filter.strip_prefix("modifiedon ge ").unwrap().to_owned();
    }
    let record = |n| json!({"@odata.etag": "W/\"1\"", "accountid": format!("a-{n}"), "name": "Acme", "modifiedon": format!("2026-01-0{n}T10:00:00Z")});
    let (value, next) = page(asked.number("$skiptoken").unwrap_or(0), record);
    let mut reply = json!({"@odata.context": "$metadata#accounts", "value": value});
    next.inspect(|next| {
        reply["@odata.nextLink"] =
            json!(format!("http://{}{}?$skiptoken={next}", asked.header("host"), asked.uri.path()))
    });
    Json(reply).into_response()
}

#[tokio::test(flavor = "multi_thread")]
async fn dynamics_is_pulled_and_pushed() {
    let recipe = Recipe::start("dynamics", dynamics).await;
    assert_is_in_the_last_days(&recipe.pull("accounts", 5).await);
    recipe.push("The address is not valid").await;
}

fn stripe(seen: &mut Seen, asked: &Asked) -> Response {
    if asked.header("authorization") != "Bearer the-TOKEN" || asked.number("limit") > Some(100) {
        return refuse(400, json!({"error": {"type": "invalid_request_error"}}));
    } else if seen.is_limited() {
        return refuse(429, json!({"error": {"type": "invalid_request_error", "code": "rate_limit"}}));
    }
    let (path, after) = (asked.uri.path(), asked.field("starting_after"));
    let record = |n: usize| match path.strip_suffix("/lines").and_then(|rest| rest.strip_prefix("/v1/invoices/")) {
        Some(invoice) => json!({"id": format!("il_{invoice}_{n}"), "object": "line_item", "amount": n * 100}),
        None => {
            json!({"id": format!("in_{n}"), "object": "invoice", "customer": "cus_1", "lines": {"data": [], "has_more": true}})
        }
    };
    let (data, next) = page(after.map_or(0, |id| id.rsplit('_').next().unwrap().parse().unwrap()), record);
    Json(json!({"object": "list", "url": path, "has_more": next.is_some(), "data": data})).into_response()
}

#[tokio::test(flavor = "multi_thread")]
async fn stripe_gives_all_lines_of_all_invoices() {
    let recipe = Recipe::start("stripe", stripe).await;
    recipe.pull("invoice_lines", 25).await;
    assert_eq!(recipe.value("select count(distinct line_id) || ' ' || sum(line_amount) from invoice_lines"), "25 7500");
}

fn shopify(seen: &mut Seen, asked: &Asked) -> Response {
    let body = asked.json();
    if asked.header("x-shopify-access-token") != "the-TOKEN" || !body["query"].as_str().unwrap().contains("pageInfo") {
        return refuse(401, json!({"errors": "Invalid API key or access token"}));
    } else if seen.is_limited() {
        return Json(json!({"errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]}))
            .into_response();
    }
    seen.since = body["variables"]["filter"].as_str().unwrap().split('\'').nth(1).unwrap().to_owned();
    let total = json!({"shopMoney": {"amount": "19.90", "currencyCode": "EUR"}});
    let record = |n| json!({"id": format!("gid://shopify/Order/{n}"), "updatedAt": format!("2026-01-0{n}T10:00:00Z"), "total": total});
    let start = body["variables"]["after"].as_str().map_or(0, |after| after.parse().unwrap());
    let (nodes, next) = page(start, record);
    let info = json!({"hasNextPage": next.is_some(), "endCursor": (start + nodes.len()).to_string()});
    Json(
        json!({"data": {"orders": {"nodes": nodes, "pageInfo": info}}, "extensions": {"cost": {"actualQueryCost": 4}}}),
    )
    .into_response()
}

#[tokio::test(flavor = "multi_thread")]
async fn shopify_is_asked_in_graphql() {
    let recipe = Recipe::start("shopify", shopify).await;
    assert_is_in_the_last_days(&recipe.pull("orders", 5).await);
    assert_eq!(recipe.value("select max(total_shopMoney_currencyCode) from orders"), "EUR");
}

fn github(seen: &mut Seen, asked: &Asked) -> Response {
    if asked.header("authorization") != "Bearer the-TOKEN" || asked.header("user-agent").is_empty() {
        return refuse(403, json!({"message": "Forbidden"}));
    } else if seen.is_limited() {
        return ([("retry-after", "1")], refuse(403, json!({"message": "You have exceeded a secondary rate limit"})))
            .into_response();
    }
    seen.since = asked.field("since").unwrap_or_default();
    let number = asked.number("page").unwrap_or(1);
    let record = |n| json!({"id": n, "user": {"login": "ann"}, "updated_at": format!("2026-01-0{n}T10:00:00Z")});
    let (issues, next) = page(number * 2 - 2, record);
    let query = asked.uri.query().unwrap().split("&page=").next().unwrap();
    let link = next.map(|_| {
        [(
            "link",
            format!(
                r#"<http://{}/repositories/1/issues?{query}&page={}>; rel="next""#,
                asked.header("host"),
                number + 1
            ),
        )]
    });
    let reset = (jiff::Timestamp::now().as_second() + 3_600).to_string();
    (link, [("x-ratelimit-remaining", (5_000 - seen.requests).to_string()), ("x-ratelimit-reset", reset)], Json(issues))
        .into_response()
}

#[tokio::test(flavor = "multi_thread")]
async fn github_is_read_by_its_links() {
    assert_is_in_the_last_days(&Recipe::start("github", github).await.pull("issues", 5).await);
}
