//! The query plans that keep every step cheap at any backlog.

use std::time::Duration;

use storage_core::backend::GroupStore;
use storage_core::prelude::*;
use storage_core::{Prefix, SystemClock};

use super::TableSet;
use super::query::Bind;
use crate::SqliteStore;
use crate::database::Location;

/// Statements that read a whole table by design: it is tiny, they count it, or they stop at once.
const MAY_SCAN: [&str; 8] = [
    "is_too_new",
    "write_nothing",
    "identity",
    "paused",
    "first_lane",
    "count_dead",
    "count_groups",
    "count_dead_groups",
];

fn assert_plans(store: &SqliteStore, except: &[&str]) {
    let table_set = TableSet::new(Prefix::default(), Box::new(SystemClock), None);
    for (name, sql) in table_set.sql.all() {
        if except.contains(&name) {
            continue;
        }
        let parameters = (1..=12).rfind(|number| sql.contains(&format!("?{number}")));
        let binds = vec![Bind::Null; parameters.unwrap_or(0)];
        let explain = |conn: &mut _| {
            table_set
                .on(conn)
                .all(&format!("EXPLAIN QUERY PLAN {sql}"), &binds, |row| {
                    let _ids = [row.int(), row.int(), row.int()];
                    String::from_utf8(row.blob()).unwrap()
                })
        };
        let plan = store.database().write(explain).unwrap().join("; ");
        assert!(
            MAY_SCAN.contains(&name) || !plan.contains("SCAN outbox"),
            "{name} scans: {plan}"
        );
        // A key's moved rows are sorted only when they are few, and groups only with no rule for them.
        assert!(
            matches!(name, "moved_of_key" | "scan_next_group") || !plan.contains("TEMP B-TREE"),
            "{name} sorts: {plan}"
        );
        let expected = match name {
            "line" | "front" => "outbox_jobs_by_lane (name=? AND version=? AND lane>? AND lane<?)",
            "probe_line" => "by_lane (name=? AND version=? AND lane=? AND ready_at=? AND rowid>?)",
            "probe_group" => "lane=? AND job_group=? AND ready_at=? AND rowid>?)",
            "probe_next_group" => "by_turn (name=? AND version=? AND lane=? AND job_group>?)",
            "first_kind" => "COVERING INDEX outbox_jobs_by_lane (name>?)",
            "next_kind" => "COVERING INDEX outbox_jobs_by_lane (name=? AND version>?)",
            "slots" => "(name=? AND version=? AND lane=? AND ready_at>?)",
            "first_lane" => "COVERING INDEX outbox_jobs_by_lane",
            "count_lane" => "COVERING INDEX outbox_jobs_by_lane ((name,version,lane)>(?,?,?))",
            "count_dead" => "COVERING INDEX outbox_dead_by_kind",
            "held_run" => "by_lane (name=? AND version=? AND lane=? AND ready_at=? AND rowid>?)",
            "lease_run" | "delete_run" => {
                "outbox_jobs_by_lane (name=? AND version=? AND lane=? AND ready_at=? AND rowid>? AND rowid<?)"
            }
            "lease_span" => "(name=? AND version=? AND lane=? AND ready_at>? AND ready_at<?)",
            "list" => "INTEGER PRIMARY KEY (rowid>? AND rowid<?)",
            "lease" | "still_lapsed" | "delete" | "finish_plain" => "INTEGER PRIMARY KEY (rowid=?)",
            "unblock_next" => "outbox_jobs_by_key (ordering_key=? AND rowid>?)",
            "list_group" => "outbox_jobs_by_group (job_group=? AND rowid>? AND rowid<?)",
            "scan_history" => "by_time (outcome=? AND (at,id)<(?,?))",
            "scan_history_name" => "by_name (name=? AND outcome=? AND (at,id)<(?,?))",
            "scan_history_group" => "by_group (job_group=? AND outcome=? AND (at,id)<(?,?))",
            "scan_history_both" => "(name=? AND job_group=? AND outcome=? AND (at,id)<(?,?))",
            "history_names" => "outbox_history_by_name (name>?)",
            "tallies" => "PRIMARY KEY (name=? AND minute>? AND minute<?)",
            "list_moved" => "(id_head,id_nonce)<(?,?)",
            "lapsed_since" => "(name=? AND version=? AND lane=? AND ready_at>? AND ready_at<?)",
            "idle_keys" | "preview_keys" => {
                "(space=? AND (job_head,job_nonce)>(?,?) AND (job_head,job_nonce)<(?,?))"
            }
            "list_dead" | "sweep" | "preview_dead" => "((head,nonce)>(?,?) AND (head,nonce)<(?,?))",
            _ => continue,
        };
        assert!(
            plan.contains(expected),
            "{name} should use {expected}: {plan}"
        );
    }
}

fn analyze(store: &SqliteStore) {
    use diesel::connection::SimpleConnection;
    store
        .database()
        .write(|conn| anyhow::Ok(conn.batch_execute("ANALYZE")?))
        .unwrap();
}

#[test]
fn no_statistics_change_the_plans() {
    let store = SqliteStore::builder(Location::memory()).migrate().unwrap();
    store.write(|tx| tx.index_groups()).unwrap();
    assert_plans(&store, &[]);

    for _ in 0..8 {
        store.put(NewJob::new("email", "")).unwrap();
        analyze(&store);
        // No index can be named for a range of rowids, and a listing has no other way in.
        assert_plans(&store, &["list"]);
    }

    let job = |n| {
        NewJob::new("email", "")
            .due(Duration::from_secs(n))
            .ordering_key("one")
            .group("one")
            .unique_key(n.to_string())
    };
    store.put_all((0..2000).map(job)).unwrap();
    analyze(&store);
    assert_plans(&store, &[]);
}
