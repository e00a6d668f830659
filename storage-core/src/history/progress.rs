//! How far a running job has come.

use crate::backend::{ReadRecords, Record, RecordChange, RecordKey};
use crate::encoding::{Decoder, Encoder};
use crate::job::text::cut;
use crate::store::records::value_of;
use crate::{Job, JobId, Result, Timestamp, WorkerId, limits};

/// What a handler has reported with [`set_progress`](crate::worker::Context::set_progress).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// How many of its steps are done.
    pub count: u64,
    /// How many there are in all; 0 if the handler does not know.
    pub total: u64,
    /// One line of at most 1,024 bytes, with no control characters.
    pub text: String,
}

impl Progress {
    pub(crate) fn new(count: u64, total: u64, text: &str) -> Self {
        let text = cut(text, limits::PROGRESS_BYTES).replace(char::is_control, " ");
        Self { count, total, text }
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.u64(self.count).u64(self.total).bytes(&self.text);
    }

    pub(super) fn read(input: &mut Decoder<'_>) -> Option<Self> {
        Some(Self::new(input.u64()?, input.u64()?, input.text()?))
    }
}

/// Each worker has its own key for a job, so one that has lost its lease cannot overwrite the
/// progress of the next.
fn key(job: JobId, worker: WorkerId) -> RecordKey {
    format!("u{job}{worker}").into()
}

/// What tells one attempt at `job` from the same worker's others. A deferral or a lapse repeats
/// the number alone.
fn attempt_of(job: &Job) -> Vec<u8> {
    let mut out = Vec::new();
    out.u32(job.attempts)
        .u32(job.lapses)
        .i64(job.due.as_millis());
    out
}

pub(crate) fn save(
    job: &Job,
    worker: WorkerId,
    progress: &Progress,
    expires_at: Timestamp,
) -> RecordChange {
    let mut value = attempt_of(job);
    progress.write(&mut value);
    RecordChange::Put(Record::new(key(job.id, worker), value, Some(expires_at)))
}

pub(crate) fn delete(job: JobId, worker: WorkerId) -> RecordChange {
    RecordChange::Delete(key(job, worker))
}

/// The progress of the attempt that `worker` is making at `job`.
pub(crate) fn read(
    tx: &mut dyn ReadRecords,
    job: &Job,
    worker: WorkerId,
) -> Result<Option<Progress>> {
    let value = value_of(tx, key(job.id, worker))?;
    let parse =
        |value: Vec<u8>| Progress::read(&mut Decoder(value.strip_prefix(&attempt_of(job)[..])?));
    Ok(value.and_then(parse))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;
    use crate::encoding::testing::{check_record, literal};

    #[test]
    fn a_report_is_frozen() -> Result<()> {
        let progress = Progress::new(4, 5, "half");
        let stored = "0000000000000004 0000000000000005 00000004 `half`";
        let write = |progress: &Progress| {
            let mut out = Vec::new();
            progress.write(&mut out);
            out
        };
        check_record(&progress, stored, write, |it| {
            Progress::read(&mut Decoder(it))
        });

        let (id, due) = (JobId::from_u128(0xcd), Timestamp::clamped(3));
        let mut job = Job::new(id, Kind::new("a", 1)?, Vec::new(), due);
        (job.attempts, job.lapses) = (1, 2);
        let key = b"u00000000-0000-0000-0000-0000000000cd000000ab";
        let value = literal(&format!("00000001 00000002 0000000000000003 {stored}"));
        assert_eq!(
            save(&job, WorkerId(0xab), &progress, Timestamp::MAX),
            RecordChange::Put(Record::new(key.into(), value, Some(Timestamp::MAX)))
        );
        Ok(())
    }
}
