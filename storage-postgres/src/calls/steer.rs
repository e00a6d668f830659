//! An operator's changes: to jobs, names, keys and dead letters.

use diesel::QueryableByName;
use diesel::sql_types::{self, BigInt, Binary, Bool, Nullable, SmallInt, Text};
use storage_core::backend::{KeySweep, Position, RowReader, Sweep, SweepRow, history, marked};
use storage_core::{Cancelled, Job, JobId, Name, RanNow, Result, Timestamp, Token};
use uuid::Uuid;

use super::inspect::bind_parts;
use super::row::{JobRow, id_at, position_of};
use super::{Query, Session, bigint, only};

/// The oldest dead letters that match. The length of a large value is known without fetching it.
/// `coalesce` keeps the planner from taking a filter for rare, and sorting the table.
const PREVIEW: &str = "
    SELECT id, octet_length(payload) + octet_length(headers) + octet_length(reason)
        + coalesce(octet_length(last_error), 0)
        + CASE WHEN name <> 'outbox.fanout' THEN 0 ELSE (
            SELECT coalesce(sum(octet_length(page)), 0) FROM outbox_event_pages
            WHERE job = letter.job) END AS bytes
    FROM (
        SELECT * FROM outbox_dead_letters
        WHERE id BETWEEN $1 AND $2
            AND coalesce(
                ($4 IS NULL OR name = $4) AND ($5 IS NULL OR version = $5)
                AND ($6 IS NULL OR group_name = $6) AND ($7 IS NULL OR ordering_key = $7), false)
        ORDER BY id LIMIT $3
    ) letter ORDER BY id";

/// The keys that `outbox_prune_keys` would take, with the same first three arguments.
const COUNT_KEYS: &str = "
    SELECT count(*) AS value FROM outbox_unique_keys old
    WHERE space + 0 = $1 AND job >= $2 AND job < $3
        AND NOT EXISTS (SELECT FROM outbox_jobs WHERE id = old.job)
        AND NOT EXISTS (SELECT FROM outbox_dead_letters WHERE job = old.job)";

/// The job `$2`, unless it is running and `$3` does not force it. `$4` asks for its payload.
const LOCK_TO_CANCEL: &str = "
    SELECT id, name, version, priority, due, attempts, lapses, ordering_key, group_name, last_error,
        headers, CASE WHEN $4 THEN payload ELSE '' END AS payload, token, lease_end
    FROM outbox_jobs
    WHERE id = $2 AND ($3 OR token IS NULL OR lease_end <= outbox_read_clock($1))
    FOR UPDATE";

#[derive(QueryableByName)]
struct Locked {
    #[diesel(embed)]
    job: JobRow,
    #[diesel(sql_type = Nullable<BigInt>)]
    token: Option<i64>,
    #[diesel(sql_type = Nullable<BigInt>)]
    lease_end: Option<i64>,
}

#[derive(QueryableByName)]
struct Taken {
    #[diesel(sql_type = sql_types::Uuid)]
    letter: Uuid,
    #[diesel(sql_type = sql_types::Uuid)]
    job_id: Uuid,
    #[diesel(sql_type = Text)]
    job_name: String,
    #[diesel(sql_type = Binary)]
    job_headers: Vec<u8>,
}

impl Taken {
    fn id(&self) -> JobId {
        JobId::from_u128(self.job_id.as_u128())
    }

    /// Enough of its job for core, if that has marks.
    fn if_marked(&self) -> Option<Job> {
        let mut reader = RowReader::new();
        let headers = Some(reader.headers(&self.job_headers)).filter(|it| it.has_marks())?;
        let kind = reader.kind(self.job_name.as_bytes(), 1);
        let mut job = Job::new(self.id(), kind, Vec::new(), position_of(self.job_id).time);
        job.headers = headers;
        Some(job)
    }
}

#[derive(QueryableByName)]
struct Previewed {
    #[diesel(sql_type = sql_types::Uuid)]
    id: Uuid,
    #[diesel(sql_type = BigInt)]
    bytes: i64,
}

/// Binds the first and last id of `sweep`, its limit and its filter.
fn bind_sweep(query: Query, sweep: &Sweep) -> Query {
    let filter = &sweep.filter;
    let mut from = sweep.after.map_or(0, |after| id_at(after) + 1);
    let mut through = id_at(sweep.through);
    if let Some(id) = filter.id {
        (from, through) = (from.max(id.as_u128()), through.min(id.as_u128()));
    }
    let query = query
        .bind::<sql_types::Uuid, _>(Uuid::from_u128(from))
        .bind::<sql_types::Uuid, _>(Uuid::from_u128(through))
        .bind::<BigInt, _>(bigint(sweep.limit));
    let keys = [&filter.group, &filter.ordering_key];
    bind_parts(query, &filter.name, filter.version, keys)
}

/// Binds the space of `sweep`, and the ids that bound its jobs.
fn bind_keys(query: Query, sweep: &KeySweep) -> Query {
    let edge = |time, id| Uuid::from_u128(id_at(Position { time, id }));
    query
        .bind::<SmallInt, _>(sweep.space.code() as i16)
        .bind::<sql_types::Uuid, _>(edge(sweep.from, 0))
        .bind::<sql_types::Uuid, _>(edge(sweep.through, u128::MAX))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disposal {
    Replay,
    Purge,
}

impl Session<'_> {
    pub(crate) fn cancel(&mut self, id: JobId, force: bool) -> Result<Cancelled> {
        if !self.has_format_2()? {
            return self.remove(id, force);
        }
        let has_history = history::is_in_use(self)?;
        self.atomically(|session| {
            let query = session
                .about_job(LOCK_TO_CANCEL, id)
                .bind::<Bool, _>(force)
                .bind::<Bool, _>(has_history);
            let Some(row) = session.rows::<Locked>(query)?.pop() else {
                let is_running = !force && session.job_exists(id)?;
                return Ok(if is_running {
                    Cancelled::Running
                } else {
                    Cancelled::NotFound
                });
            };
            let cancelled = session.remove(id, true)?;
            let token = row.token.and_then(Token::from_i64);
            let lease = token.zip(row.lease_end.map(Timestamp::clamped));
            let job = row.job.read(&mut RowReader::new());
            if has_history {
                history::cancelled(session, &job, lease)?;
            }
            if job.headers.has_marks() {
                marked::removed(session, &[job])?;
            }
            Ok(cancelled)
        })
    }

    fn job_exists(&mut self, id: JobId) -> Result<bool> {
        let sql = "SELECT true AS value FROM outbox_jobs WHERE id = $1";
        let id = Uuid::from_u128(id.as_u128());
        let query = self.settings.query(sql).bind::<sql_types::Uuid, _>(id);
        Ok(!self.values::<Bool, bool>(query)?.is_empty())
    }

    fn remove(&mut self, id: JobId, force: bool) -> Result<Cancelled> {
        let query = self.about_job("SELECT outbox_cancel_job($1, $2, $3) AS value", id);
        Ok(match self.change_job(query.bind::<Bool, _>(force))? {
            Some(true) => Cancelled::Removed,
            Some(false) => Cancelled::Running,
            None => Cancelled::NotFound,
        })
    }

    pub(crate) fn run_now(&mut self, id: JobId) -> Result<RanNow> {
        let query = self.about_job("SELECT outbox_hurry_job($1, $2) AS value", id);
        Ok(match self.change_job(query)? {
            Some(true) => RanNow::Due,
            Some(false) => RanNow::Running,
            None => RanNow::NotFound,
        })
    }

    fn about_job(&self, sql: &str, id: JobId) -> Query {
        let id = Uuid::from_u128(id.as_u128());
        let query = self.settings.timed_query(sql);
        query.bind::<sql_types::Uuid, _>(id)
    }

    fn change_job(&mut self, query: Query) -> Result<Option<bool>> {
        let changed = only(self.values::<Nullable<Bool>, _>(query)?)?;
        self.wakes |= changed == Some(true);
        Ok(changed)
    }

    pub(crate) fn set_paused(&mut self, name: &Name, paused: bool) -> Result<bool> {
        let query = self.settings.query(if paused {
            "INSERT INTO outbox_paused_names VALUES ($1) ON CONFLICT DO NOTHING
             RETURNING true AS value"
        } else {
            "DELETE FROM outbox_paused_names WHERE name = $1 RETURNING true AS value"
        });
        let rows = self.values::<Bool, bool>(query.bind::<Text, _>(name.to_string()))?;
        self.wakes |= !paused && !rows.is_empty();
        Ok(!rows.is_empty())
    }

    pub(crate) fn prune_batch(&mut self, sweep: &KeySweep) -> Result<Vec<Timestamp>> {
        let sql = "SELECT * FROM outbox_prune_keys($1, $2, $3, $4) value";
        let query = bind_keys(self.settings.query(sql), sweep);
        let pruned = self.positions(query.bind::<BigInt, _>(bigint(sweep.limit)))?;
        Ok(pruned.into_iter().map(|position| position.time).collect())
    }

    pub(crate) fn count_keys(&mut self, sweep: &KeySweep) -> Result<u64> {
        let query = bind_keys(self.settings.query(COUNT_KEYS), sweep);
        only(self.values::<BigInt, i64>(query)?).map(i64::cast_unsigned)
    }

    /// Only those that match: a batch that passes over the others locks none of them.
    pub(crate) fn preview_dead(&mut self, sweep: &Sweep) -> Result<Vec<SweepRow>> {
        let rows: Vec<Previewed> = self.rows(bind_sweep(self.settings.query(PREVIEW), sweep))?;
        let read = |row: Previewed| {
            let bytes = usize::try_from(row.bytes).unwrap_or(usize::MAX);
            SweepRow::new(position_of(row.id), Some(bytes))
        };
        Ok(rows.into_iter().map(read).collect())
    }

    pub(crate) fn sweep(&mut self, disposal: Disposal, sweep: &Sweep) -> Result<Vec<Position>> {
        if self.has_format_2()? {
            return self.atomically(|session| session.sweep_and_report(disposal, sweep));
        }
        let sql = "SELECT * FROM outbox_sweep_dead($1, $2, $3, $4, $5, $6, $7, $8, $9) value";
        let query = self
            .settings
            .timed_query(sql)
            .bind::<Bool, _>(disposal == Disposal::Replay);
        let swept = self.positions(bind_sweep(query, sweep))?;
        self.wakes |= disposal == Disposal::Replay && !swept.is_empty();
        Ok(swept)
    }

    fn sweep_and_report(&mut self, disposal: Disposal, sweep: &Sweep) -> Result<Vec<Position>> {
        let sql =
            "SELECT * FROM outbox_take_dead($1, $2, $3, $4, $5, $6, $7, $8, $9) ORDER BY letter";
        let query = (self.settings.timed_query(sql)).bind::<Bool, _>(disposal == Disposal::Replay);
        let taken: Vec<Taken> = self.rows(bind_sweep(query, sweep))?;
        let with_marks = Vec::from_iter(taken.iter().filter_map(Taken::if_marked));
        if disposal == Disposal::Purge {
            marked::removed(self, &with_marks)?;
        } else if !taken.is_empty() {
            self.wakes = true;
            if history::is_in_use(self)? {
                history::replayed(self, &Vec::from_iter(taken.iter().map(Taken::id)))?;
            }
            marked::replayed(self, &with_marks)?;
        }
        Ok(taken.iter().map(|it| position_of(it.letter)).collect())
    }

    /// The positions of the ids that `query` gives, ascending.
    fn positions(&mut self, query: Query) -> Result<Vec<Position>> {
        let mut ids = self.values::<sql_types::Uuid, Uuid>(query)?;
        ids.sort_unstable();
        Ok(ids.into_iter().map(position_of).collect())
    }
}
