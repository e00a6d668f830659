//! Stats and listings. Neither writes, so each works out for itself which
//! waiting job the next claim would make the head of its ordering key.

use diesel::QueryableByName;
use diesel::sql_types::{self, BigInt, Nullable, SmallInt, Text};
use storage_core::backend::{KeySpace, RowReader, Scan};
use storage_core::{
    DeadFilter, DeadLetter, DeadLetterId, ErrorText, JobFilter, JobId, JobState, Key, Kind, Name,
    QueuedJob, Result, Stats, Timestamp, Token,
};
use uuid::Uuid;

use super::row::{JobRow, id_at, position_of};
use super::{Query, Session, bigint, only};

/// One statement, for one snapshot. The scan counts every waiting job as blocked; the next two
/// branches move those that are first in their keys to their true states.
const STATS: &str = "
    WITH clock AS (SELECT outbox_read_clock($1) AS now),
    next_head AS (
        SELECT head.name, head.version, head.due
        FROM (SELECT DISTINCT ordering_key FROM outbox_unplaced) note,
            outbox_first_of_key(note.ordering_key) head
        WHERE head.waits
    )
    SELECT name, version, state, sum(jobs)::bigint AS count, min(due) AS time
    FROM (
        SELECT name, version, CASE due WHEN 253402300800000 THEN 'stopped'
            ELSE outbox_job_state(now, lease_end, waits, due) END, 1, due
        FROM outbox_jobs, clock
        UNION ALL SELECT name, version, 'blocked', -1, due FROM next_head
        UNION ALL SELECT name, version, outbox_job_state(now, NULL, false, due), 1, due
        FROM next_head, clock
        UNION ALL SELECT name, version, 'dead', 1, 0 FROM outbox_dead_letters
        UNION ALL SELECT name, 1, 'paused', 0, 0 FROM outbox_paused_names
        UNION ALL SELECT '', 1, 'clock', 0, now FROM clock
    ) tally (name, version, state, jobs, due)
    GROUP BY name, version, state";

/// Planned afresh with its values, so the conditions that are not set fall away. The clock stays
/// outside the subquery: a volatile call there would hide the index's order, and sort the table.
/// So would filters that the planner takes for rare; behind `coalesce` it expects half to match.
const JOBS: &str = "
    WITH clock AS (SELECT outbox_read_clock($1) AS now)
    SELECT * FROM (
        SELECT *, outbox_job_state(
            (SELECT now FROM clock),
            lease_end,
            waits AND id <> (SELECT id FROM outbox_first_of_key(job.ordering_key)),
            due) AS state
        FROM outbox_jobs job
    ) job
    WHERE ($2 IS NULL OR id = $2) AND ($3 IS NULL OR id < $3)
        AND coalesce(
            ($5 IS NULL OR name = $5) AND ($6 IS NULL OR version = $6)
            AND ($7 IS NULL OR group_name = $7) AND ($9 IS NULL OR state = $9), false)
        AND ($8 IS NULL OR ordering_key = $8)
        AND ($10 IS NULL OR id = (
            SELECT known.job FROM outbox_unique_keys known WHERE key = $10 AND space = $11))
    ORDER BY id DESC LIMIT $4";

const DEAD_LETTERS: &str = "
    SELECT id AS letter, reason, job AS id, name, version, priority, due, attempts, lapses,
        ordering_key, group_name, last_error, headers, payload
    FROM outbox_dead_letters
    WHERE ($1 IS NULL OR id = $1) AND ($2 IS NULL OR id < $2)
        AND coalesce(
            ($4 IS NULL OR name = $4) AND ($5 IS NULL OR version = $5)
            AND ($6 IS NULL OR group_name = $6) AND ($7 IS NULL OR ordering_key = $7), false)
    ORDER BY letter DESC LIMIT $3";

const DEAD_LETTER_OF_JOB: &str = "
    SELECT id AS letter, reason, job AS id, name, version, priority, due, attempts, lapses,
        ordering_key, group_name, last_error, headers, payload
    FROM outbox_dead_letters WHERE job = $1";

#[derive(QueryableByName)]
struct Tally {
    #[diesel(sql_type = Text)]
    name: String,
    #[diesel(sql_type = BigInt)]
    version: i64,
    #[diesel(sql_type = Text)]
    state: String,
    #[diesel(sql_type = BigInt)]
    count: i64,
    #[diesel(sql_type = BigInt)]
    time: i64,
}

impl Tally {
    fn kind(&self) -> Kind {
        RowReader::new().kind(self.name.as_bytes(), self.version)
    }
}

#[derive(QueryableByName)]
struct Listed {
    #[diesel(embed)]
    job: JobRow,
    #[diesel(sql_type = Text)]
    state: String,
    #[diesel(sql_type = Nullable<BigInt>)]
    lease_end: Option<i64>,
    #[diesel(sql_type = Nullable<BigInt>)]
    token: Option<i64>,
}

#[derive(QueryableByName)]
struct Dead {
    #[diesel(embed)]
    job: JobRow,
    #[diesel(sql_type = sql_types::Uuid)]
    letter: Uuid,
    #[diesel(sql_type = Text)]
    reason: String,
}

impl Dead {
    fn read(self) -> DeadLetter {
        let position = position_of(self.letter);
        DeadLetter::new(
            DeadLetterId::from_u128(position.id),
            position.time,
            ErrorText::new(self.reason),
            self.job.read(&mut RowReader::new()),
        )
    }
}

/// Cuts the rows of `listing`, which descend by `order`, as [`Scan::page_filler`] allows. A payload
/// that is cut is never fetched: its length is known without.
fn within_budget<F>(listing: &str, order: &str, scan: &Scan<F>) -> String {
    format!(
        "SELECT * FROM (
            SELECT *, sum(octet_length(payload)) OVER (
                ORDER BY {order} DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING) AS bytes
            FROM ({listing}) listed
        ) page WHERE coalesce(bytes, 0) <= {budget} ORDER BY {order} DESC",
        budget = bigint(scan.byte_budget),
    )
}

/// Binds the one id that is wanted, the id to stay below, and the limit.
fn bind_range<F>(query: Query, id: Option<u128>, scan: &Scan<F>) -> Query {
    query
        .bind::<Nullable<sql_types::Uuid>, _>(id.map(Uuid::from_u128))
        .bind::<Nullable<sql_types::Uuid>, _>(scan.before.map(id_at).map(Uuid::from_u128))
        .bind::<BigInt, _>(bigint(scan.limit))
}

/// Binds an application's unique key, and its space.
pub(super) fn bind_key(query: Query, key: &Key) -> Query {
    let query = query.bind::<Text, _>(key.to_string());
    query.bind::<SmallInt, _>(KeySpace::Job.code() as i16)
}

/// Binds the parts that every filter has.
pub(super) fn bind_parts(
    query: Query,
    name: &Option<Name>,
    version: Option<u32>,
    [group, ordering_key]: [&Option<Key>; 2],
) -> Query {
    query
        .bind::<Nullable<Text>, _>(name.as_ref().map(Name::to_string))
        .bind::<Nullable<BigInt>, _>(version.map(i64::from))
        .bind::<Nullable<Text>, _>(group.as_ref().map(Key::to_string))
        .bind::<Nullable<Text>, _>(ordering_key.as_ref().map(Key::to_string))
}

impl Session<'_> {
    pub(crate) fn now(&mut self) -> Result<Timestamp> {
        let sql = "SELECT outbox_read_clock($1) AS value";
        only(self.values::<BigInt, _>(self.settings.timed_query(sql))?).map(Timestamp::clamped)
    }

    pub(crate) fn stats(&mut self) -> Result<Stats> {
        let rows: Vec<Tally> = self.rows(self.settings.timed_query(STATS))?;
        let labelled = |label| rows.iter().filter(move |row| row.state == label);
        let now = only(labelled("clock").collect())?.time;
        let paused = labelled("paused").map(|row| row.kind().name().clone());
        let mut stats = Stats::new(Timestamp::clamped(now), paused.collect());
        for row in labelled("dead") {
            stats.add_dead(&row.kind(), row.count.cast_unsigned());
        }
        for row in labelled("stopped") {
            stats.add_stopped(&row.kind(), row.count.cast_unsigned());
        }
        for row in &rows {
            if let Ok(state) = row.state.parse() {
                let earliest = Timestamp::clamped(row.time);
                stats.add(&row.kind(), state, row.count.cast_unsigned(), earliest);
            }
        }
        Ok(stats)
    }

    pub(crate) fn scan_jobs(&mut self, scan: &Scan<JobFilter>) -> Result<Vec<QueuedJob>> {
        let filter = &scan.filter;
        let id = filter.id.map(|id| id.as_u128());
        let sql = within_budget(JOBS, "id", scan);
        let query = bind_range(self.settings.timed_query(&sql), id, scan);
        let keys = [&filter.group, &filter.ordering_key];
        let query = bind_parts(query, &filter.name, filter.version, keys)
            .bind::<Nullable<Text>, _>(filter.state.map(JobState::as_str))
            .bind::<Nullable<Text>, _>(filter.unique_key.as_ref().map(Key::to_string))
            .bind::<SmallInt, _>(KeySpace::Job.code() as i16);
        let read = |row: Listed| {
            let job = row.job.read(&mut RowReader::new());
            let lease_end = row.lease_end.map(Timestamp::clamped);
            let queued = QueuedJob::new(job, row.state.parse()?, lease_end);
            Ok(queued.with_token(row.token.and_then(Token::from_i64)))
        };
        self.rows(query)?.into_iter().map(read).collect()
    }

    pub(crate) fn scan_dead(&mut self, scan: &Scan<DeadFilter>) -> Result<Vec<DeadLetter>> {
        let filter = &scan.filter;
        let id = filter.id.map(|id| id.as_u128());
        let sql = within_budget(DEAD_LETTERS, "letter", scan);
        let query = bind_range(self.settings.query(&sql), id, scan);
        let keys = [&filter.group, &filter.ordering_key];
        let query = bind_parts(query, &filter.name, filter.version, keys);
        Ok(self.rows(query)?.into_iter().map(Dead::read).collect())
    }

    pub(crate) fn job_of_key(&mut self, key: &Key) -> Result<Option<JobId>> {
        let sql = "SELECT job AS value FROM outbox_unique_keys WHERE key = $1 AND space = $2";
        let found =
            self.values::<sql_types::Uuid, Uuid>(bind_key(self.settings.query(sql), key))?;
        Ok(found.first().map(|id| JobId::from_u128(id.as_u128())))
    }

    pub(crate) fn dead_letter_of(&mut self, id: JobId) -> Result<Option<DeadLetter>> {
        let query = self.settings.query(DEAD_LETTER_OF_JOB);
        let query = query.bind::<sql_types::Uuid, _>(Uuid::from_u128(id.as_u128()));
        Ok(self.rows(query)?.pop().map(Dead::read))
    }
}
