//! The checks of destinations.

use heddle_connector::{BulkSink, Load, Message, PositionChange, Retries, Sink, TablePosition, Write};
use heddle_model::{ColumnType, Pipeline, TextRow};
use heddle_rows::{Field, Kind, Provenance, RowSet, Spooler, Typing};
use serde_json::Value;

use crate::rig::{Rig, stops};
use crate::sources::JSON_LINES;

const COLUMNS: [(&str, ColumnType); 5] = [
    ("id", ColumnType::Integer),
    ("amount", ColumnType::Decimal),
    ("note", ColumnType::Text),
    ("flag", ColumnType::Boolean),
    ("day", ColumnType::Date),
];
type Row<'a> = [Option<&'a str>; COLUMNS.len()];
const ROWS: [Row<'_>; 3] = [
    [Some("-9223372036854775808"), Some("0.12345678901234567891"), Some("007"), Some("true"), Some("0001-01-01")],
    [Some("2"), None, Some(""), None, None],
    [
        Some("9007199254740993"),
        Some("-12345678901234567890.5"),
        Some(" é \"x\",\n\\;😀 "),
        Some("false"),
        Some("9999-12-31"),
    ],
];
/// More than a spool keeps in memory, and than one statement takes.
const MANY: usize = 40_000;

impl Rig {
    fn load<'a>(&self, to: &Value, write: Write, id: &str, rows: impl IntoIterator<Item = Row<'a>>) -> Load {
        let mut spooler = Spooler::new(self.path("spool"));
        for (number, row) in (1..).zip(rows) {
            // As a CSV file has them, so that they are converted.
            let values = row
                .map(|text| text.map_or(heddle_rows::Value::NULL, |text| heddle_rows::Value::new(Kind::Untyped, text)));
            spooler.add(Provenance { number, ..Provenance::default() }, values).unwrap();
        }
        let fields = COLUMNS.map(|(name, kind)| Field::new(name, Typing::Fixed(kind)));
        let rows = RowSet::of_fields(fields.into(), spooler.finish().unwrap());
        let load = Load::new(to["table"].as_str().unwrap_or_default(), "tested", write, rows);
        Load { id: id.to_owned(), insists_on_receipt: true, ..load }
    }

    fn bulk_sink(&self, to: &Value) -> std::sync::Arc<dyn BulkSink> {
        let Sink::Bulk(sink) = self.sink(to) else { panic!("it takes no loads") };
        sink
    }

    /// `from` reads in order what `to` writes, which is not there yet.
    pub async fn loads_exactly_once_or_not_at_all(&self, to: Value, from: Value) {
        let (sink, context) = (self.bulk_sink(&to), self.context());
        let stored = async || self.read(&from, &context).await.unwrap().text_rows(usize::MAX).unwrap();
        let text = |rows: &[Row<'_>]| {
            Vec::<TextRow>::from_iter(rows.iter().map(|row| row.map(|text| text.map(str::to_owned)).into()))
        };
        assert_eq!(sink.load(self.load(&to, Write::Replace, "", ROWS), &context).await.unwrap(), 3);
        assert_eq!(stored().await, text(&ROWS), "exact values");

        let bad = [Some("no number"), None, None, None, None];
        for (write, good) in [(Write::Replace, 1), (Write::Replace, MANY), (Write::Append, 1), (Write::Append, MANY)] {
            let load = self.load(&to, write, "failed", std::iter::repeat_n(ROWS[2], good).chain([bad]));
            assert!(sink.load(load, &context).await.unwrap_err().message.contains("no number"));
            assert_eq!(stored().await, text(&ROWS), "all or nothing");
        }
        self.waits_for_the_limit(async |context| {
            sink.load(self.load(&to, Write::Replace, "", [ROWS[0]]), context).await
        })
        .await;
        assert_eq!(stored().await, text(&ROWS), "nothing is written before the limit allows");

        let (stopped, load) =
            (self.context(), self.load(&to, Write::Append, "stopped", std::iter::repeat_n(ROWS[2], MANY)));
        // A spool that never ends keeps the load from its commit.
        let (spool, leader) = load.rows.spool.follower();
        let load = Load { rows: RowSet { spool, ..load.rows }, ..load };
        let leader = std::sync::Mutex::new(Some(leader));
        let give_up = async {
            stopped.stop.cancelled().await;
            leader.lock().unwrap().take();
        };
        let has_begun = async || stopped.progress().rows_written > 0 || sink.loads_early();
        let work = async {
            tokio::join!(sink.load(load, &stopped), give_up).0.or_else(|error| stopped.check_stop().and(Err(error)))
        };
        stops(&stopped, work, has_begun).await;
        assert_eq!(stored().await, text(&ROWS), "a stopped load leaves nothing");

        for _ in 0..2 {
            assert_eq!(sink.load(self.load(&to, Write::Append, "once", [ROWS[2]]), &context).await.unwrap(), 1);
            assert_eq!(
                stored().await,
                text(&[&ROWS[..], &ROWS[2..]].concat()),
                "an append that comes again adds nothing"
            );
        }
        for (id, is_there) in [("once", true), ("failed", false), ("stopped", false), ("onc", false)] {
            assert_eq!(sink.has_receipt(id, &context).await.unwrap(), is_there, "the receipt of {id}");
        }
    }

    /// For a table that is not there yet: a position commits with its rows, and only after the one that it follows.
    pub async fn keeps_positions_with_their_rows(&self, to: Value) {
        let (sink, context) = (self.bulk_sink(&to), self.context());
        let append = async |id: &str, follows: Option<&str>, row| {
            let to_position =
                TablePosition { owner: "o".repeat(32), load_id: id.to_owned(), body: format!("after {id}") };
            let (follows, needs_old_rows) = (follows.map(str::to_owned), follows.is_some());
            let position =
                PositionChange { to: to_position, follows, emptied: Vec::new(), needs_old_rows, replaces: false };
            sink.load(Load { position: Some(position), ..self.load(&to, Write::Append, id, [row]) }, &context).await
        };
        let held = async || {
            Vec::from_iter(sink.state(&context).await.unwrap().positions.into_iter().flatten().map(|one| one.body))
        };
        assert!(held().await.is_empty());
        append("first", None, ROWS[0]).await.unwrap();
        append("bad", Some("first"), [Some("no number"), None, None, None, None]).await.unwrap_err();
        assert_eq!(held().await, ["after first"]);
        append("second", Some("first"), ROWS[1]).await.unwrap();
        assert!(append("late", Some("first"), ROWS[2]).await.unwrap_err().message.contains(heddle_connector::OUTDATED));
        assert_eq!(held().await, ["after second"]);
    }

    /// For a table `(id bigint primary key, amount numeric(10,2) not null, note varchar(20))`.
    pub async fn discovers(&self, table: &str, keeps_sizes: bool) {
        let discover = async |table| self.connection.discover(table, &self.context()).await.unwrap();
        let schema = discover(table).await.unwrap();
        let facts = schema.columns.iter().map(|one| (one.name.as_str(), one.sql_type.kind, one.is_nullable));
        let expected = [
            ("id", Some(ColumnType::Integer), false),
            ("amount", Some(ColumnType::Decimal), false),
            ("note", Some(ColumnType::Text), true),
        ];
        assert_eq!(Vec::from_iter(facts), expected);
        let sizes =
            [1, 2].map(|index| (schema.columns[index].sql_type.precision, schema.columns[index].sql_type.scale));
        assert_eq!(sizes, if keeps_sizes { [(Some(10), Some(2)), (Some(20), None)] } else { [(None, None); 2] });
        assert!(schema.columns[0].native_type.to_lowercase().starts_with("bigint"));
        assert_eq!((schema.key().to_vec(), discover("no_such_table").await), (vec!["id".to_owned()], None));
    }

    /// `received` gives the body and the idempotency key of each message that the far end has had. That never answers
    /// one to the path `hang`.
    pub async fn sends_exactly_within_its_limit(&self, to: Value, received: impl Fn() -> Vec<[String; 2]>) {
        let Sink::Rows(sink) = self.sink(&to) else { panic!("it takes no single rows") };
        let (retries, sent) = (Retries::of(&Pipeline::default()), [JSON_LINES[0].to_owned(), "key".to_owned()]);
        let message = |path: &str| Message {
            path: path.to_owned(),
            body: sent[0].clone(),
            idempotency_key: sent[1].clone(),
            rows: vec![None],
        };
        self.waits_for_the_limit(async |context| sink.send(message(""), &retries, context).await).await;
        assert!(sink.send(message(""), &retries, &self.context()).await.unwrap().iter().all(Result::is_ok));
        assert_eq!(received(), std::slice::from_ref(&sent));
        let context = self.context();
        stops(&context, sink.send(message("hang"), &retries, &context), async || received().len() == 2).await;
    }
}
