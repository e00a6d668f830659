//! What a put by plain SQL does alike on both engines.

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_core::{JobState, limits};

use crate::site::{Engine, Site, job, rows};

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn jobs_take_their_place_among_those_from_rust(engine: Engine) -> Result<()> {
    let site = Site::new(engine)?;
    let store = site.open()?;
    store.put(job("1").ordering_key("k"))?;
    site.execute(
        "CREATE TABLE orders (id integer); INSERT INTO orders VALUES (5), (4);
         INSERT INTO outbox_put (name, payload, ordering_key) VALUES ('work', '2', 'k'), ('work', '3', 'k');
         INSERT INTO outbox_put (name, payload, ordering_key) SELECT 'work', id, 'k' FROM orders ORDER BY id",
    )?;
    store.put(job("6").ordering_key("k"))?;
    let counts = store.stats()?.counts;
    assert_eq!((counts.available, counts.blocked), (1, 5));

    let (sender, ran) = std::sync::mpsc::channel();
    let worker =
        Worker::builder(store).handle("work", move |payload, _| Ok(sender.send(payload.to_vec())?));
    worker.build()?.run_due()?;
    assert_eq!(ran.try_iter().flatten().collect::<Vec<_>>(), b"123456");
    Ok(())
}

fn text_arrives_byte_for_byte(engine: Engine) -> Result<()> {
    let site = Site::new(engine)?;
    let texts = [
        r"\x41 \101 \\ \",
        r#"it's "so" $1 ?1 %s"#,
        "é e\u{301} 語 😀 \u{ffff}",
        " 007 ",
    ];
    for text in texts {
        let headers = serde_json::json!({ text: format!("{text}\0\u{1}\u{3}\\u0000\n") });
        let (text, headers) = (literal(text), literal(&headers.to_string()));
        site.execute(&format!(
            "INSERT INTO outbox_put (name, payload, unique_key, ordering_key, group_name, headers)
             VALUES ({text}, {text}, {text}, {text}, {text}, {headers})"
        ))?;
    }
    let store = site.open()?;
    for text in texts {
        let job = store
            .job_by_key(text)?
            .expect("the key is as it was given")
            .job;
        assert_eq!(
            (job.kind.name().as_str(), &job.payload[..]),
            (text, text.as_bytes())
        );
        assert_eq!(
            [job.ordering_key, job.group],
            [text.parse().ok(), text.parse().ok()]
        );
        let value = format!("{text}\0\u{1}\u{3}\\u0000\n");
        assert_eq!(job.headers.iter().collect::<Vec<_>>(), [(text, &*value)]);
    }
    Ok(())
}

fn a_value_at_its_limit_is_kept_and_one_past_it_is_named(engine: Engine) -> Result<()> {
    let site = Site::new(engine)?;
    let text = |bytes: usize| literal(&("é".repeat(bytes / 2) + &"a".repeat(bytes % 2)));
    let texts = |limit: usize| (limit.to_string(), text(limit), text(limit + 1));
    let number = |limit: i64, past: i64| (limit.to_string(), limit.to_string(), past.to_string());
    let blob = |bytes: usize| match engine {
        Engine::Sqlite => format!("zeroblob({bytes})"),
        Engine::Postgres => format!("repeat('a', {bytes})::bytea"),
    };
    let long = |bytes: usize| match engine {
        Engine::Sqlite => format!("printf('%.*c', {bytes}, 'a')"),
        Engine::Postgres => format!("repeat('a', {bytes})"),
    };
    let headers = |bytes: usize| format!(r#"'{{"a":"' || {} || '","b":""}}'"#, long(bytes - 2));
    let sized = |limit: usize, make: &dyn Fn(usize) -> String| {
        (limit.to_string(), make(limit), make(limit + 1))
    };

    for (column, (limit, within, past)) in [
        ("name", texts(limits::NAME_BYTES)),
        ("unique_key", texts(limits::KEY_BYTES)),
        ("ordering_key", texts(limits::KEY_BYTES)),
        ("group_name", texts(limits::KEY_BYTES)),
        ("payload", sized(limits::PAYLOAD_BYTES, &long)),
        ("payload_bytes", sized(limits::PAYLOAD_BYTES, &blob)),
        ("headers", sized(limits::HEADER_BYTES, &headers)),
        ("schema_version", number(1, 0)),
        ("schema_version", number(u32::MAX.into(), 1 << 32)),
        ("delay_ms", number(0, -1)),
        (
            "delay_ms",
            ("9999".into(), "1".into(), "253402300799999".into()),
        ),
        ("due_at_ms", number(0, -1)),
        (
            "due_at_ms",
            number(253_402_300_799_999, 253_402_300_800_000),
        ),
        ("priority", ("low".into(), literal("low"), literal("LOW"))),
    ] {
        let (others, values) = match column {
            "name" => ("payload", "''"),
            "payload" | "payload_bytes" => ("name", "'work'"),
            _ => ("name, payload", "'work', ''"),
        };
        let put =
            format!("INSERT INTO outbox_put ({others}, {column}) VALUES ({values}, {within})");
        let error = site.execute(&format!("{put}, ({values}, {past})")).err();
        let error = error.map(|error| error.to_string()).unwrap_or_default();
        let names = site.prefix.apply(&format!("outbox_put.{column} must"));
        assert!(
            error.starts_with(&names) && error.contains(&limit),
            "{column}: {error}"
        );
        site.execute(&put)?;
    }
    // A refused statement stored neither of its rows, and the others can all be read.
    let rows = rows(&site.open()?)?;
    assert_eq!(rows.len(), 14);
    assert_eq!(rows[6].job.headers.get("b"), Some(""));
    assert_eq!(rows[12].state, JobState::Scheduled);
    Ok(())
}

fn a_malformed_row_is_refused_with_its_reason(engine: Engine) -> Result<()> {
    let site = Site::new(engine)?;
    let deep = format!(
        r#"(name, payload, headers) VALUES ('a', '', '{}')"#,
        "[".repeat(100_000)
    );
    let padded = format!(
        "(name, payload, headers) VALUES ('a', '', '{{}}{}')",
        " ".repeat(1 << 20)
    );
    let mut rows = vec![
        ("(payload) VALUES ('')".to_owned(), "name is missing"),
        (
            "(name) VALUES ('a')".to_owned(),
            "exactly one of payload and",
        ),
        (
            "(name, payload) VALUES ('outbox.fanout', '')".to_owned(),
            "reserved",
        ),
        (
            "(name, payload, delay_ms, due_at_ms) VALUES ('a', '', 1, 1)".to_owned(),
            "at most one of delay_ms and",
        ),
        (deep, "headers must"),
        (padded, "at most 1048576 bytes"),
    ];
    for headers in [
        "",
        "null",
        "[]",
        "{",
        r#"{"a":1}"#,
        r#"{"a":null}"#,
        r#"{"a":{}}"#,
        r#"{"":"x"}"#,
        r#"{"a\u0000":"x"}"#,
        r#"{"a\n":"x"}"#,
        r#"{"a":"\ud800"}"#,
        r#"{"a":"\q"}"#,
    ] {
        let row = format!("(name, payload, headers) VALUES ('a', '', '{headers}')");
        rows.push((row, "headers must"));
    }
    for (row, reason) in rows {
        let error = site.execute(&format!("INSERT INTO outbox_put {row}")).err();
        let error = error.map(|error| error.to_string()).unwrap_or_default();
        assert!(error.contains(reason), "{row:.100}: {error}");
    }
    assert_eq!(site.open()?.stats()?.counts.total(), 0);
    Ok(())
}

fn of_a_header_that_is_given_twice_the_last_counts(engine: Engine) -> Result<()> {
    let site = Site::new(engine)?;
    let long = "x".repeat(limits::HEADER_BYTES);
    site.execute(&format!(
        r#"INSERT INTO outbox_put (name, payload, headers)
           VALUES ('a', '', '{{"a": 1, "a": "{long}", "\u0061": "last"}}')"#
    ))?;
    let headers = rows(&site.open()?)?.remove(0).job.headers;
    assert_eq!(headers.iter().collect::<Vec<_>>(), [("a", "last")]);
    Ok(())
}

crate::for_each_engine!(
    of_a_header_that_is_given_twice_the_last_counts,
    jobs_take_their_place_among_those_from_rust,
    text_arrives_byte_for_byte,
    a_value_at_its_limit_is_kept_and_one_past_it_is_named,
    a_malformed_row_is_refused_with_its_reason,
);
