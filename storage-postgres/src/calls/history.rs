//! The history that core keeps.

use diesel::QueryableByName;
use diesel::sql_types::{self, Array, BigInt, Binary, Bool, Integer, Nullable, SmallInt, Text};
use storage_core::backend::{
    HistoryEntry, HistoryRow, HistoryRows, HistoryScan, HistoryStore, Position, ReadHistory,
    RowReader, TallyRange,
};
use storage_core::{JobId, JobOutcome, Key, Name, Result, Tally, Timestamp};
use uuid::Uuid;

use super::{Session, bigint, bind_ids, only};

/// Whether a transaction writes history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recording {
    On,
    Skipped,
}

/// A row of `outbox_get_history`. The last has only `at`.
#[derive(QueryableByName)]
struct Row {
    #[diesel(sql_type = Nullable<sql_types::Uuid>)]
    id: Option<Uuid>,
    #[diesel(sql_type = BigInt)]
    at: i64,
    #[diesel(sql_type = Nullable<SmallInt>)]
    outcome: Option<i16>,
    #[diesel(sql_type = Nullable<Text>)]
    name: Option<String>,
    #[diesel(sql_type = Nullable<Text>)]
    group_name: Option<String>,
    #[diesel(sql_type = Nullable<Binary>)]
    data: Option<Vec<u8>>,
}

impl Row {
    fn read(self) -> Option<HistoryRow> {
        Some(HistoryRow::new(
            JobId::from_u128(self.id?.as_u128()),
            RowReader::new().name(self.name?.as_bytes()),
            (self.group_name).map(|group| RowReader::new().key(group.as_bytes())),
            JobOutcome::from_code(self.outcome?.into()),
            Timestamp::clamped(self.at),
            self.data?,
        ))
    }
}

#[derive(QueryableByName)]
struct Scanned {
    #[diesel(sql_type = Integer)]
    n: i32,
    #[diesel(sql_type = BigInt)]
    ended_at: i64,
    #[diesel(sql_type = sql_types::Uuid)]
    job: Uuid,
    #[diesel(sql_type = Integer)]
    bytes: i32,
}

#[derive(QueryableByName)]
struct Counted {
    #[diesel(sql_type = Integer)]
    n: i32,
    #[diesel(sql_type = BigInt)]
    starts_at: i64,
    #[diesel(sql_type = Array<BigInt>)]
    counts: Vec<i64>,
}

/// One value of each of `items`, to bind as an array.
fn column<T, V>(items: &[T], read: impl Fn(&T) -> V) -> Vec<V> {
    items.iter().map(read).collect()
}

/// SQL counts from 1.
fn index(n: i32) -> usize {
    (n as usize).wrapping_sub(1)
}

impl ReadHistory for Session<'_> {
    fn history_rows(&mut self, jobs: &[JobId]) -> Result<HistoryRows> {
        self.require_format_2()?;
        let sql = "SELECT * FROM outbox_get_history($1, $2)";
        let rows: Vec<Row> = self.rows(bind_ids(self.settings.timed_query(sql), jobs))?;
        let (clock, rows): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.id.is_none());
        let rows = rows.into_iter().filter_map(Row::read).collect();
        Ok(HistoryRows::new(Timestamp::clamped(only(clock)?.at), rows))
    }

    fn scan_history(&mut self, scans: &[HistoryScan]) -> Result<Vec<Vec<HistoryEntry>>> {
        self.require_format_2()?;
        let sql = "SELECT * FROM outbox_scan_history($1, $2, $3, $4, $5, $6)";
        let names = column(scans, |it| it.name.as_ref().map(Name::to_string));
        let groups = column(scans, |it| it.group.as_ref().map(Key::to_string));
        let query = (self.settings.query(sql))
            .bind::<Array<Nullable<Text>>, _>(names)
            .bind::<Array<Nullable<Text>>, _>(groups)
            .bind::<Array<Integer>, _>(column(scans, |it| JobOutcome::code(it.outcome) as i32))
            .bind::<Array<BigInt>, _>(column(scans, |it| it.before.time.as_millis()))
            .bind::<Array<sql_types::Uuid>, _>(column(scans, |it| Uuid::from_u128(it.before.id)))
            .bind::<Array<BigInt>, _>(column(scans, |it| bigint(it.limit)));

        let mut answers = vec![Vec::new(); scans.len()];
        for row in self.rows::<Scanned>(query)? {
            let (time, id) = (Timestamp::clamped(row.ended_at), row.job.as_u128());
            let entry = HistoryEntry::new(Position { time, id }, row.bytes.unsigned_abs() as usize);
            if let Some(answer) = answers.get_mut(index(row.n)) {
                answer.push(entry);
            }
        }
        Ok(answers)
    }

    fn history_names(&mut self) -> Result<Vec<Name>> {
        self.require_format_2()?;
        let sql = "SELECT * FROM outbox_history_names() value";
        let names = self.values::<Text, String>(self.settings.query(sql))?;
        let read = |name: String| RowReader::new().name(name.as_bytes());
        Ok(names.into_iter().map(read).collect())
    }

    fn tallies(&mut self, ranges: &[TallyRange]) -> Result<Vec<Tally>> {
        self.require_format_2()?;
        let sql = "SELECT * FROM outbox_read_tallies($1, $2, $3, $4)";
        let query = (self.settings.query(sql))
            .bind::<Array<Text>, _>(column(ranges, |it| it.name.to_string()))
            .bind::<Array<BigInt>, _>(column(ranges, |it| it.from.as_millis()))
            .bind::<Array<BigInt>, _>(column(ranges, |it| it.before.as_millis()))
            .bind::<Array<BigInt>, _>(column(ranges, |it| bigint(it.limit)));
        let read = |row: Counted| {
            let name = ranges.get(index(row.n))?.name.clone();
            let minute = Timestamp::clamped(row.starts_at);
            Some(Tally::from_columns(
                name,
                minute,
                row.counts.try_into().ok()?,
            ))
        };
        Ok(self.rows(query)?.into_iter().filter_map(read).collect())
    }
}

impl HistoryStore for Session<'_> {
    fn save_history(&mut self, rows: &[HistoryRow], tallies: &[Tally]) -> Result<()> {
        self.require_format_2()?;
        if self.recording == Recording::Skipped {
            return Ok(());
        }
        let sql =
            "SELECT true AS value FROM outbox_save_history($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let groups = column(rows, |it| it.group.as_ref().map(Key::to_string));
        let query = bind_ids(self.settings.query(sql), &column(rows, |it| it.id))
            .bind::<Array<BigInt>, _>(column(rows, |it| it.at.as_millis()))
            .bind::<Array<SmallInt>, _>(column(rows, |it| JobOutcome::code(it.outcome) as i16))
            .bind::<Array<Text>, _>(column(rows, |it| it.name.to_string()))
            .bind::<Array<Nullable<Text>>, _>(groups)
            .bind::<Array<Binary>, _>(column(rows, |it| it.data.clone()))
            .bind::<Array<Text>, _>(column(tallies, |it| it.name.to_string()))
            .bind::<Array<BigInt>, _>(column(tallies, |it| it.minute.as_millis()))
            .bind::<Array<BigInt>, _>(column(tallies, Tally::columns).concat());
        self.values::<Bool, bool>(query)?;
        self.wakes |= rows.iter().any(|row| row.outcome.is_some());
        Ok(())
    }

    fn prune_history(&mut self, rows: &[Position], minutes: &[(Name, Timestamp)]) -> Result<()> {
        self.require_format_2()?;
        let sql = "SELECT true AS value FROM outbox_prune_history($1, $2, $3, $4)";
        let query = (self.settings.query(sql))
            .bind::<Array<sql_types::Uuid>, _>(column(rows, |it| Uuid::from_u128(it.id)))
            .bind::<Array<BigInt>, _>(column(rows, |it| it.time.as_millis()))
            .bind::<Array<Text>, _>(column(minutes, |(name, _)| name.to_string()))
            .bind::<Array<BigInt>, _>(column(minutes, |(_, minute)| minute.as_millis()));
        self.values::<Bool, bool>(query).map(drop)
    }

    fn skip_history(&mut self) {
        self.recording = Recording::Skipped;
    }
}
