//! What the soak uses up, and whether that levels off.
//!
//! A measure has levelled off if its mean over the last third of the run is at most a tenth, and its
//! slack, above its mean over the middle third. Steady growth from nothing would put it two thirds above.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use outbox::prelude::*;

use crate::child::Process;
use crate::site::{Engine, Site};

const TOLERANCE: f64 = 0.1;

// The slack of each sort of measure, for those so small that chance moves them by over a tenth.
const MEMORY_KIB: f64 = 512.0;
const DESCRIPTORS: f64 = 2.0;
const THREADS: f64 = 2.0;
#[cfg(feature = "postgres")]
const CONNECTIONS: f64 = 2.0;
const ROWS: f64 = 100.0;
const STORAGE_KIB: f64 = 1024.0;

#[derive(Default)]
pub(super) struct Samples(BTreeMap<String, Series>);

struct Series {
    slack: f64,
    values: Vec<u64>,
}

impl Series {
    /// The mean over the third of the run with this index.
    fn mean(&self, third: usize) -> f64 {
        let count = self.values.len();
        let values = &self.values[third * count / 3..((third + 1) * count).div_ceil(3)];
        values.iter().sum::<u64>() as f64 / values.len() as f64
    }

    fn limit(&self) -> f64 {
        self.mean(1) * (1.0 + TOLERANCE) + self.slack
    }

    fn still_grows(&self) -> bool {
        self.mean(2) > self.limit()
    }
}

impl Samples {
    fn add(&mut self, measure: impl Into<String>, slack: f64, value: u64) {
        let values = Vec::new();
        let series = self.0.entry(measure.into());
        series
            .or_insert(Series { slack, values })
            .values
            .push(value);
    }

    pub(super) fn take(&mut self, site: &Site, processes: &[(&str, &Process)]) -> Result<()> {
        if cfg!(target_os = "linux") {
            for (role, it) in processes {
                self.add(
                    format!("{role}: resident KiB"),
                    MEMORY_KIB,
                    it.status("VmRSS")?,
                );
                self.add(format!("{role}: threads"), THREADS, it.status("Threads")?);
                self.add(
                    format!("{role}: descriptors"),
                    DESCRIPTORS,
                    it.descriptors()?,
                );
            }
        }
        match site.engine {
            Engine::Sqlite => self.take_of_sqlite(site),
            #[cfg(feature = "postgres")]
            Engine::Postgres => self.take_of_postgres(site),
        }
    }

    fn take_of_sqlite(&mut self, site: &Site) -> Result<()> {
        for (file, suffix) in [("database", ""), ("log", "-wal")] {
            let bytes = std::fs::metadata(format!("{}{suffix}", site.address))?.len();
            self.add(format!("storage: {file} KiB"), STORAGE_KIB, bytes / 1024);
        }
        self.count_rows(site, "SELECT name FROM sqlite_schema WHERE type = 'table'")
    }

    #[cfg(feature = "postgres")]
    fn take_of_postgres(&mut self, site: &Site) -> Result<()> {
        let number = |sql: &str| anyhow::Ok(site.texts(sql)?.concat().parse::<u64>()?);
        let tables = "FROM pg_class WHERE relnamespace = current_schema()::regnamespace
            AND relkind = 'r' AND relname LIKE 'outbox%'";
        for (what, size) in [("tables", "pg_table_size"), ("indexes", "pg_indexes_size")] {
            let bytes = number(&format!("SELECT sum({size}(oid))::text {tables}"))?;
            self.add(format!("storage: {what} KiB"), STORAGE_KIB, bytes / 1024);
        }
        // A small table could otherwise grow within the tolerance of the large ones.
        let sizes = format!("SELECT relname || ' ' || pg_total_relation_size(oid) {tables}");
        for row in site.texts(&format!("{sizes} AND relname !~ 'identity|migrations'"))? {
            let (table, bytes) = row.split_once(' ').unwrap_or_default();
            let measure = format!("storage: {table} with its indexes, KiB");
            self.add(measure, STORAGE_KIB, bytes.parse::<u64>()? / 1024);
        }
        let connections = "SELECT count(*)::text FROM pg_stat_activity
            WHERE application_name = current_setting('application_name')";
        self.add("connections", CONNECTIONS, number(connections)?);
        self.count_rows(site, &format!("SELECT relname::text {tables}"))
    }

    /// It leaves out what is meant to outlast the run: the keys of ticks, which are kept for a day,
    /// and the entries of killed workers, which are kept for an hour.
    fn count_rows(&mut self, site: &Site, tables_sql: &str) -> Result<()> {
        for table in site.texts(tables_sql)? {
            let (condition, left_out) = match table.strip_prefix("outbox_") {
                None | Some("identity" | "migrations") => continue,
                Some("keys" | "unique_keys") => ("WHERE space <> 2", 0),
                Some("records") => ("", site.store.workers()?.len() as u64),
                Some(_) => ("", 0),
            };
            let sql = format!("SELECT CAST(count(*) AS text) FROM {table} {condition}");
            let rows: u64 = site.texts(&sql)?.concat().parse()?;
            self.add(format!("rows: {table}"), ROWS, rows - left_out);
        }
        Ok(())
    }

    pub(super) fn still_growing(&self) -> Vec<&str> {
        let growing = self.0.iter().filter(|(_, series)| series.still_grows());
        growing.map(|(measure, _)| measure.as_str()).collect()
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Mean of | First third | Middle third | Last third | Its limit | Peak |"
        )?;
        writeln!(f, "|---|--:|--:|--:|--:|--:|")?;
        for (measure, series) in &self.0 {
            let [first, middle, last] = [0, 1, 2].map(|third| series.mean(third));
            let (limit, peak) = (series.limit(), series.values.iter().max().unwrap_or(&0));
            writeln!(
                f,
                "| {measure} | {first:.0} | {middle:.0} | {last:.0} | {limit:.0} | {peak} |"
            )?;
        }
        Ok(())
    }
}

#[test]
fn a_slow_leak_is_told_from_a_sawtooth_and_from_filling_up() {
    let mut samples = Samples::default();
    for time in 0..250 {
        samples.add("leak", ROWS, 5000 + 10 * time);
        samples.add("sawtooth", ROWS, 5000 + 500 * (time % 9));
        samples.add("filling up", ROWS, 100 * time.min(60));
    }
    assert_eq!(samples.still_growing(), ["leak"]);
}
