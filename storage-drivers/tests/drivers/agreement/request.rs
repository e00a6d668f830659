//! A job as a caller writes it, valid or not, and its forms for Rust and for plain SQL.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::collection::{btree_map, vec};
use proptest::option::weighted;
use proptest::prelude::*;
use storage_core::{NewJob, Priority, Timestamp, When, limits};

use crate::site::Engine;

#[derive(Clone, Debug)]
pub(super) struct Request {
    name: String,
    payload: Vec<u8>,
    version: u32,
    priority: Option<Priority>,
    due: Option<When>,
    unique_key: Option<String>,
    ordering_key: Option<String>,
    group: Option<String>,
    headers: BTreeMap<String, String>,
}

/// Mostly one of a few, so that keys meet. Sometimes awkward, and rarely invalid.
fn text(limit: usize) -> impl Strategy<Value = String> {
    prop_oneof![
        40 => "[ab]",
        20 => r#"[\\'"%_ u01é語😀\u{a0}\u{2028}\u{ffff}]{1,6}"#,
        10 => r"\PC{1,4}",
        1 => r"a?[\x01\t\n\x1f\x7f\u{80}\u{9f}]?",
        1 => (limit - 1..=limit + 1).prop_map(|bytes| format!("é{}", "a".repeat(bytes - 2))),
    ]
}

fn request() -> impl Strategy<Value = Request> {
    let name = prop_oneof![100 => Just("work".to_owned()), 50 => text(limits::NAME_BYTES), 1 => Just("outbox.fanout".to_owned())];
    let payload = prop_oneof![
        4 => Just(Vec::new()),
        1 => vec(any::<u8>(), 0..20),
        1 => ".{0,20}".prop_map(String::into_bytes),
    ];
    let version = prop_oneof![90 => Just(1), 5 => Just(u32::MAX), 5 => 0..4u32];
    // Far enough from now that a job's state does not depend on when it is read.
    let due = prop_oneof![
        prop::sample::select(vec![0, 1, 1 << 42, i64::MAX])
            .prop_map(|millis| When::At(Timestamp::clamped(millis))),
        prop::sample::select(vec![0, 0, 3_600_000, 3_600_001, 1 << 47, 1 << 48])
            .prop_map(|millis| When::After(Duration::from_millis(millis))),
    ];
    let key = |share| weighted(share, text(limits::KEY_BYTES));
    let value = r#"[\x00-\x03\\"'u0-3é😀\n]{0,8}"#;
    (
        (name, payload, version),
        weighted(0.5, prop::sample::select(&Priority::ALL[..])),
        weighted(0.25, due),
        (key(0.6), key(0.25), key(0.3)),
        btree_map(text(limits::HEADER_BYTES), value, 0..3),
    )
        .prop_map(|(content, priority, due, keys, headers)| Request {
            name: content.0,
            payload: content.1,
            version: content.2,
            priority,
            due,
            unique_key: keys.0,
            ordering_key: keys.1,
            group: keys.2,
            headers,
        })
}

/// Batches to put, one after another.
pub(super) fn history() -> impl Strategy<Value = Vec<Vec<Request>>> {
    vec(vec(request(), 1..4), 1..10)
}

impl Request {
    pub(super) fn job(&self) -> NewJob {
        let job = NewJob::new((&self.name, self.version), self.payload.clone());
        let job = self.priority.into_iter().fold(job, NewJob::priority);
        let job = self.due.into_iter().fold(job, NewJob::due);
        let job = self.unique_key.iter().fold(job, NewJob::unique_key);
        let job = self.ordering_key.iter().fold(job, NewJob::ordering_key);
        let job = self.group.iter().fold(job, NewJob::group);
        (self.headers.iter()).fold(job, |job, (name, value)| job.header(name, value))
    }

    /// One statement for all of `batch`.
    pub(super) fn sql(batch: &[Self], engine: Engine, view: &str) -> String {
        let rows: Vec<_> = batch.iter().map(|it| it.values(engine)).collect();
        format!(
            "INSERT INTO {view} (name, payload, payload_bytes, schema_version, priority, delay_ms,
                due_at_ms, unique_key, ordering_key, group_name, headers)
             VALUES ({})",
            rows.join("), (")
        )
    }

    fn values(&self, engine: Engine) -> String {
        let quote = |text: &str| format!("'{}'", text.replace('\'', "''"));
        let text = str::from_utf8(&self.payload)
            .ok()
            .filter(|text| !text.contains('\0'));
        let hex: String = self
            .payload
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let bytes = match engine {
            Engine::Sqlite => format!("x'{hex}'"),
            Engine::Postgres => format!(r"'\x{hex}'"),
        };
        let (delay, instant) = match self.due {
            Some(When::After(delay)) => (Some(delay.as_millis().to_string()), None),
            Some(When::At(time)) => (None, Some(time.as_millis().to_string())),
            None => (None, None),
        };
        let values = [
            Some(quote(&self.name)),
            text.map(quote),
            text.is_none().then_some(bytes),
            Some(self.version.to_string()),
            self.priority.map(|priority| quote(priority.as_str())),
            delay,
            instant,
            self.unique_key.as_deref().map(quote),
            self.ordering_key.as_deref().map(quote),
            self.group.as_deref().map(quote),
            Some(quote(&serde_json::json!(self.headers).to_string())),
        ];
        values
            .map(|value| value.unwrap_or("NULL".into()))
            .join(", ")
    }
}
