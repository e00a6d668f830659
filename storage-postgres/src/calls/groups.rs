//! Probes of lines, surveys of leases, and counts by group.

use diesel::QueryableByName;
use diesel::sql_types::{self, Array, BigInt, Bool, Integer, Nullable, SmallInt, Text};
use storage_core::backend::history::{self, Lapse};
use storage_core::backend::{
    Found, GroupCount, JobInLine, Part, Place, Probe, RowReader, Slot, Survey,
};
use storage_core::{JobId, Key, Kind, Name, Names, Result, Timestamp, Token};
use uuid::Uuid;

use super::{Session, bigint, bind_ids, bind_kinds, only};

/// A job that waits, and is first in its ordering key, has the state that the next claim gives it.
const COUNTS: &str = "
    WITH clock AS (SELECT outbox_read_clock($1) AS now),
    next_head AS (
        SELECT head.id
        FROM (SELECT DISTINCT ordering_key FROM outbox_unplaced) note,
            outbox_first_of_key(note.ordering_key) head
    )
    SELECT name, group_name, state, count(*), min(due) AS due
    FROM (
        SELECT name, group_name, due,
            outbox_job_state(now, lease_end, waits AND next_head.id IS NULL, due) AS state
        FROM clock, outbox_jobs LEFT JOIN next_head USING (id)
        UNION ALL SELECT name, group_name, due, NULL FROM outbox_dead_letters
    ) job
    WHERE $2 IS NULL OR name = $2
    GROUP BY name, group_name, state";

#[derive(QueryableByName)]
struct Probed {
    #[diesel(sql_type = Integer)]
    n: i32,
    #[diesel(sql_type = sql_types::Uuid)]
    id: Uuid,
    #[diesel(sql_type = BigInt)]
    due: i64,
    #[diesel(sql_type = BigInt)]
    seq: i64,
    #[diesel(sql_type = Nullable<Text>)]
    group_name: Option<String>,
    #[diesel(sql_type = Integer)]
    bytes: i32,
    #[diesel(sql_type = Nullable<BigInt>)]
    count: Option<i64>,
}

/// A row of `outbox_survey`. Which columns it has depends on `what`.
#[derive(QueryableByName)]
struct Finding {
    #[diesel(sql_type = Text)]
    what: String,
    #[diesel(sql_type = Nullable<BigInt>)]
    at: Option<i64>,
    #[diesel(sql_type = Nullable<Text>)]
    name: Option<String>,
    #[diesel(sql_type = Nullable<BigInt>)]
    version: Option<i64>,
    #[diesel(sql_type = Nullable<Text>)]
    group_name: Option<String>,
    #[diesel(sql_type = Nullable<SmallInt>)]
    priority: Option<i16>,
    #[diesel(sql_type = Nullable<sql_types::Uuid>)]
    id: Option<Uuid>,
    #[diesel(sql_type = Nullable<BigInt>)]
    seq: Option<i64>,
    #[diesel(sql_type = Nullable<Integer>)]
    bytes: Option<i32>,
}

#[derive(QueryableByName)]
struct Counted {
    #[diesel(sql_type = Text)]
    name: String,
    #[diesel(sql_type = Nullable<Text>)]
    group_name: Option<String>,
    #[diesel(sql_type = Nullable<Text>)]
    state: Option<String>,
    #[diesel(sql_type = BigInt)]
    count: i64,
    #[diesel(sql_type = BigInt)]
    due: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Survey,
    Prepare,
}

fn waiting(id: Uuid, place: Place, group: Option<&str>, bytes: i32) -> JobInLine {
    let (id, bytes) = (JobId::from_u128(id.as_u128()), bytes.unsigned_abs());
    JobInLine::new(id, place, group.map(str::as_bytes), bytes as usize)
}

fn read_group(group: Option<String>) -> Option<Key> {
    group.map(|group| RowReader::new().key(group.as_bytes()))
}

/// A part and its key, in the terms of `outbox_probe`.
fn part(probe: &Probe) -> (&'static str, String) {
    let (part, key) = match &probe.part {
        Part::All => ("all", None),
        Part::Summary => ("summary", None),
        Part::Ungrouped => ("ungrouped", None),
        Part::Group(group) => ("group", Some(group)),
        Part::GroupsAfter(group) => ("groups_after", group.as_ref()),
        Part::OrderingKey(key) => ("ordering_key", Some(key)),
    };
    (part, key.map(Key::to_string).unwrap_or_default())
}

/// The first and the last text that can be one of `names`.
pub(super) fn range_of(names: &Names) -> (String, String) {
    let mut last = names.text().to_owned();
    if names.is_prefix() {
        last.extend([char::MAX; storage_core::limits::NAME_BYTES / 4 + 1]);
    }
    (names.text().to_owned(), last)
}

impl Session<'_> {
    pub(crate) fn probe(&mut self, probes: &[Probe]) -> Result<Vec<Found>> {
        self.require_format_2()?;
        let sql = "SELECT * FROM outbox_probe($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";
        let kinds = Vec::from_iter(probes.iter().map(|probe| &probe.kind));
        let priorities = Vec::from_iter(probes.iter().map(|it| it.priority.rank() as i16));
        let (parts, keys): (Vec<_>, Vec<_>) = probes.iter().map(part).unzip();
        let column = |read: fn(&Probe) -> i64| Vec::from_iter(probes.iter().map(read));
        let query = bind_kinds(self.settings.timed_query(sql), &kinds)
            .bind::<Array<SmallInt>, _>(priorities)
            .bind::<Array<Text>, _>(parts)
            .bind::<Array<Text>, _>(keys)
            .bind::<Array<BigInt>, _>(column(|probe| probe.from.due))
            .bind::<Array<BigInt>, _>(column(|probe| probe.from.seq))
            .bind::<Array<BigInt>, _>(column(|probe| probe.through.due))
            .bind::<Array<BigInt>, _>(column(|probe| probe.through.seq))
            .bind::<Array<BigInt>, _>(column(|probe| bigint(probe.limit)));

        let mut answers = vec![Found::default(); probes.len()];
        for row in self.rows::<Probed>(query)? {
            if let Some(found) = answers.get_mut((row.n as usize).wrapping_sub(1)) {
                let (due, seq, group) = (row.due, row.seq, row.group_name.as_deref());
                found
                    .jobs
                    .push(waiting(row.id, Place { due, seq }, group, row.bytes));
                found.count = row.count.map_or(found.jobs.len(), |count| count as usize);
            }
        }
        Ok(answers)
    }

    pub(crate) fn survey(&mut self, kinds: &[Kind], counted: &[Names]) -> Result<Survey> {
        self.findings(Purpose::Survey, kinds, counted)
    }

    pub(crate) fn prepare(&mut self, kinds: &[Kind], counted: &[Names]) -> Result<Survey> {
        self.findings(Purpose::Prepare, kinds, counted)
    }

    fn findings(&mut self, purpose: Purpose, kinds: &[Kind], counted: &[Names]) -> Result<Survey> {
        self.require_format_2()?;
        let is_counted = |name: &Name| counted.iter().any(|names| names.matches(name));
        let others = kinds.iter().map(Kind::name).filter(|it| !is_counted(it));
        let ranges = counted.iter().cloned().chain(others.map(Names::exact));
        let (firsts, lasts): (Vec<_>, Vec<_>) = ranges.map(|names| range_of(&names)).unzip();
        let sql = "SELECT * FROM outbox_survey($1, $2, $3, $4, $5, $6)";
        let query = (self.settings.timed_query(sql)).bind::<Bool, _>(purpose == Purpose::Prepare);
        let query = bind_kinds(query, &Vec::from_iter(kinds))
            .bind::<Array<Text>, _>(firsts)
            .bind::<Array<Text>, _>(lasts);
        let mut rows: Vec<Finding> = self.rows(query)?;
        let now = only(Vec::from_iter(rows.pop().and_then(|last| last.at)))?;

        let (mut survey, mut reader) = (Survey::default(), RowReader::new());
        let mut lapses = Vec::new();
        for row in rows {
            let (name, at) = (row.name.unwrap_or_default(), row.at.unwrap_or_default());
            let kind = reader.kind(name.as_bytes(), row.version.unwrap_or_default());
            let (name, time) = (kind.name().clone(), Timestamp::clamped(at));
            match row.what.as_str() {
                "paused" => survey.paused.push(name),
                "note" => survey.pending.push((kind, time)),
                "lapsed" => {
                    let job = JobId::from_u128(row.id.unwrap_or_default().as_u128());
                    let lapse =
                        |token| Lapse::new(job, name, read_group(row.group_name), (token, time));
                    lapses.extend(row.seq.and_then(Token::from_i64).map(lapse));
                }
                "lease" => {
                    if is_counted(&name) && (at > now || purpose == Purpose::Prepare) {
                        let group = read_group(row.group_name);
                        survey.slots.push(Slot::new(name, group, time));
                    }
                    if purpose == Purpose::Survey && kinds.contains(&kind) {
                        survey.pending.push((kind, time));
                    }
                }
                _ => {
                    let (seq, bytes) = (row.seq.unwrap_or_default(), row.bytes.unwrap_or_default());
                    let (id, group) = (row.id.unwrap_or_default(), row.group_name.as_deref());
                    let priority = reader.priority(row.priority.unwrap_or_default().into());
                    let job = waiting(id, Place { due: at, seq }, group, bytes);
                    survey.added.push((kind, priority, job));
                }
            }
        }
        history::lapsed(self, &lapses)?;
        survey.pending.sort();
        survey.pending.dedup_by(|later, first| later.0 == first.0);
        Ok(survey)
    }

    pub(crate) fn track_leases(&mut self, jobs: &[JobId]) -> Result<()> {
        self.require_format_2()?;
        let sql = "SELECT true AS value FROM outbox_track_leases($1)";
        let query = bind_ids(self.settings.query(sql), jobs);
        self.values::<Bool, bool>(query).map(drop)
    }

    pub(crate) fn count_groups(&mut self, name: Option<&Name>) -> Result<Vec<GroupCount>> {
        self.require_format_2()?;
        let query = self.settings.timed_query(COUNTS);
        let query = query.bind::<Nullable<Text>, _>(name.map(Name::to_string));
        let read = |row: Counted| {
            Ok(GroupCount::new(
                RowReader::new().name(row.name.as_bytes()),
                read_group(row.group_name),
                row.state.map(|state| state.parse()).transpose()?,
                row.count.cast_unsigned(),
                Timestamp::clamped(row.due),
            ))
        };
        self.rows(query)?.into_iter().map(read).collect()
    }
}
