//! From columns to jobs, and between ids and times.

use diesel::QueryableByName;
use diesel::sql_types::{self, BigInt, Binary, Nullable, SmallInt, Text};
use storage_core::backend::{Position, RowReader};
use storage_core::{ErrorText, Job, JobId, Timestamp};
use uuid::Uuid;

/// The bits of a UUIDv7 that follow its time.
const TIME_SHIFT: u32 = 80;

/// The columns that a job has both in the queue and in the dead letters.
#[derive(QueryableByName)]
pub(super) struct JobRow {
    #[diesel(sql_type = sql_types::Uuid)]
    id: Uuid,
    #[diesel(sql_type = Text)]
    name: String,
    #[diesel(sql_type = BigInt)]
    version: i64,
    #[diesel(sql_type = SmallInt)]
    priority: i16,
    #[diesel(sql_type = BigInt)]
    due: i64,
    #[diesel(sql_type = BigInt)]
    attempts: i64,
    #[diesel(sql_type = BigInt)]
    lapses: i64,
    #[diesel(sql_type = Nullable<Text>)]
    ordering_key: Option<String>,
    #[diesel(sql_type = Nullable<Text>)]
    group_name: Option<String>,
    #[diesel(sql_type = Nullable<Text>)]
    last_error: Option<String>,
    #[diesel(sql_type = Binary)]
    headers: Vec<u8>,
    #[diesel(sql_type = Binary)]
    payload: Vec<u8>,
}

impl JobRow {
    pub(super) fn read(self, reader: &mut RowReader) -> Job {
        let mut job = Job::new(
            JobId::from_u128(self.id.as_u128()),
            reader.kind(self.name.as_bytes(), self.version),
            self.payload,
            position_of(self.id).time,
        );
        job.headers = reader.headers(&self.headers);
        job.priority = reader.priority(self.priority.into());
        job.ordering_key = self.ordering_key.map(|key| reader.key(key.as_bytes()));
        job.group = self.group_name.map(|key| reader.key(key.as_bytes()));
        job.due = reader.time(self.due);
        job.attempts = reader.count(self.attempts);
        job.lapses = reader.count(self.lapses);
        job.last_error = self.last_error.map(ErrorText::new);
        job
    }
}

pub(super) fn position_of(id: Uuid) -> Position {
    let id = id.as_u128();
    let time = Timestamp::clamped((id >> TIME_SHIFT) as i64);
    Position { time, id }
}

/// The id that sorts among stored ids as `position` does among their positions. A cursor's time and
/// id need not agree; then this is an edge of its millisecond, which no stored id equals.
pub(super) fn id_at(position: Position) -> u128 {
    let first = u128::from(position.time.as_millis().cast_unsigned()) << TIME_SHIFT;
    position.id.clamp(first, first | ((1 << TIME_SHIFT) - 1))
}
