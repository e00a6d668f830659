//! The data of a row of history.
//!
//! It starts with the attempts. If the job has ended, the rest of the job follows. A reader ignores
//! what comes after the fields that it knows, in the whole and in each attempt, so a later release
//! can add more.

use std::time::Duration;

use crate::backend::{HistoryRow, IdParts};
use crate::encoding::{Decoder, Encoder};
use crate::{
    Attempt, AttemptLog, AttemptVerdict, ErrorText, Headers, Job, JobOutcome, JobRecord, JobStatus,
    Key, Kind, Priority, Progress, Timestamp, WorkerIdentity,
};

/// What the row of an ended job has after its attempts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Body<'a> {
    pub(super) job: &'a Job,
    pub(super) reason: Option<&'a ErrorText>,
    pub(super) progress: Option<&'a Progress>,
    pub(super) result: Option<&'a [u8]>,
    pub(super) payload: Option<&'a [u8]>,
}

/// Empty if it cannot be read: a damaged row must not keep its job from ending.
pub(crate) fn log_of(row: &HistoryRow) -> AttemptLog {
    read_log(&mut Decoder(&row.data)).unwrap_or_default()
}

pub(super) fn write_log(out: &mut Vec<u8>, log: &AttemptLog) {
    out.u32(log.omitted).u8(log.attempts.len() as u8);
    for attempt in &log.attempts {
        sized(out, |out| write_attempt(out, attempt));
    }
}

fn read_log(input: &mut Decoder<'_>) -> Option<AttemptLog> {
    let (omitted, mut attempts) = (input.u32()?, Vec::new());
    for _ in 0..input.u8()? {
        attempts.extend(read_attempt(&mut Decoder(input.bytes()?)));
    }
    Some(AttemptLog { attempts, omitted })
}

/// Like [`Encoder::bytes`], for what `write` adds.
fn sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.u32(0).len();
    write(out);
    let length = (out.len() - start) as u32;
    out[start - size_of::<u32>()..start].copy_from_slice(&length.to_be_bytes());
}

fn write_attempt(out: &mut Vec<u8>, attempt: &Attempt) {
    let micros = u64::try_from(attempt.duration.as_micros()).unwrap_or(u64::MAX);
    out.i64(attempt.started_at.as_millis()).u64(micros);
    out.u8(attempt.verdict as u8);
    out.optional(attempt.error.as_ref().map(ErrorText::as_str));
    out.u8(attempt.worker.is_some().into());
    if let Some(worker) = &attempt.worker {
        worker.write(out);
    }
}

fn read_attempt(input: &mut Decoder<'_>) -> Option<Attempt> {
    let (started_at, micros, code) = (input.time()?, input.u64()?, input.u8()?);
    let mut verdicts = AttemptVerdict::ALL.into_iter();
    Some(Attempt {
        started_at,
        duration: Duration::from_micros(micros),
        verdict: verdicts.find(|&it| it as u8 == code)?,
        error: input.optional(Decoder::text)?.map(ErrorText::new),
        worker: input.optional(WorkerIdentity::read)?,
    })
}

impl Body<'_> {
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let job = self.job;
        out.u32(job.kind.version()).u8(job.priority.rank() as u8);
        out.i64(job.created_at.as_millis()).i64(job.due.as_millis());
        out.u32(job.attempts).u32(job.lapses);
        out.optional(job.ordering_key.as_ref().map(Key::as_str));
        out.optional(job.last_error.as_ref().map(ErrorText::as_str));
        out.bytes(job.headers.to_bytes());
        out.optional(self.reason.map(ErrorText::as_str));
        out.u8(self.progress.is_some().into());
        if let Some(progress) = self.progress {
            progress.write(out);
        }
        out.optional(self.result).optional(self.payload);
    }
}

/// The record in `row`, unless it is open. If its data is damaged, it has only the row's columns.
pub(crate) fn read_record(row: &HistoryRow) -> Option<JobRecord> {
    let outcome = row.outcome?;
    read_ended(row, outcome).or_else(|| {
        tracing::warn!(job = %row.id, "a job's record in the history cannot be read");
        let created_at = IdParts::split(row.id.as_u128()).map_or(row.at, IdParts::time);
        let mut job = Job::new(
            row.id,
            Kind::new(&row.name, 1).ok()?,
            Vec::new(),
            created_at,
        );
        job.group.clone_from(&row.group);
        let mut record = JobRecord::new(job, ended(outcome, row.at, None), log_of(row));
        record.has_payload = false;
        Some(record)
    })
}

fn ended(outcome: JobOutcome, finished_at: Timestamp, reason: Option<ErrorText>) -> JobStatus {
    JobStatus::Ended {
        outcome,
        finished_at,
        reason,
        dead_letter: None,
    }
}

fn read_ended(row: &HistoryRow, outcome: JobOutcome) -> Option<JobRecord> {
    let input = &mut Decoder(&row.data);
    let log = read_log(input)?;
    let kind = Kind::new(&row.name, input.u32()?).ok()?;
    let priority = Priority::from_rank(input.u8()?.into())?;
    let mut job = Job::new(row.id, kind, Vec::new(), input.time()?);
    (job.priority, job.group) = (priority, row.group.clone());
    (job.due, job.attempts, job.lapses) = (input.time()?, input.u32()?, input.u32()?);
    job.ordering_key = input.optional(|input| Key::new(input.text()?).ok())?;
    job.last_error = input.optional(Decoder::text)?.map(ErrorText::new);
    job.headers = Headers::from_bytes(input.bytes()?)?;
    let reason = input.optional(Decoder::text)?.map(ErrorText::new);

    let mut record = JobRecord::new(job, ended(outcome, row.at, reason), log);
    record.progress = input.optional(Progress::read)?;
    record.result = input.optional(Decoder::bytes)?.map(Vec::from);
    let payload = input.optional(Decoder::bytes)?;
    record.has_payload = payload.is_some();
    record.job.payload = payload.unwrap_or_default().into();
    Some(record)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::testing::check_record;
    use crate::{JobId, Result, WorkerId};

    fn write(record: &JobRecord) -> Vec<u8> {
        let JobStatus::Ended { reason, .. } = &record.status else {
            panic!("{record:?} has not ended");
        };
        let body = Body {
            job: &record.job,
            reason: reason.as_ref(),
            progress: record.progress.as_ref(),
            result: record.result.as_deref(),
            payload: record.has_payload.then_some(&record.job.payload),
        };
        let mut out = Vec::new();
        write_log(&mut out, &record.attempt_log);
        body.write(&mut out);
        out
    }

    #[test]
    fn a_record_with_every_field_is_frozen() -> Result<()> {
        let attempt = Attempt {
            started_at: Timestamp::clamped(2),
            duration: Duration::from_micros(3),
            worker: Some(WorkerIdentity {
                id: WorkerId(0xab),
                host: "host".into(),
                pid: 4,
            }),
            verdict: AttemptVerdict::Retry,
            error: Some(ErrorText::new("oh")),
        };
        let log = AttemptLog {
            attempts: vec![attempt],
            omitted: 1,
        };
        let (id, kind, end) = (JobId::from_u128(1), Kind::new("a", 5)?, Timestamp::MAX);
        let mut job = Job::new(id, kind.clone(), b"load".into(), Timestamp::clamped(6));
        (job.priority, job.due) = (Priority::Low, Timestamp::clamped(7));
        (job.attempts, job.lapses) = (8, 9);
        job.ordering_key = Some(Key::new("key")?);
        job.last_error = Some(ErrorText::new("last"));
        job.headers.insert("h", "v")?;
        let status = ended(JobOutcome::Dead, end, Some(ErrorText::new("why")));
        let mut record = JobRecord::new(job, status, log);
        record.progress = Some(Progress::new(10, 11, "half"));
        record.result = Some(b"42".into());

        let stored = "00000001 01
            00000029 0000000000000002 0000000000000003 02 01 00000002 `oh`
            01 000000ab 00000004 00000004 `host`
            00000005 03 0000000000000006 0000000000000007 00000008 00000009
            01 00000003 `key` 01 00000004 `last` 0000000a 00000001 `h` 00000001 `v`
            01 00000003 `why` 01 000000000000000a 000000000000000b 00000004 `half`
            01 00000002 `42` 01 00000004 `load`";
        check_record(&record, stored, write, |data| {
            let row = HistoryRow {
                id,
                name: kind.name().clone(),
                group: None,
                outcome: Some(JobOutcome::Dead),
                at: end,
                data: data.into(),
            };
            read_ended(&row, JobOutcome::Dead)
        });
        Ok(())
    }

    #[test]
    fn the_codes_of_verdicts_are_frozen() {
        let codes = AttemptVerdict::ALL.map(|it| format!("{} {}", it as u8, it.as_str()));
        let expected = "1 done, 2 retry, 3 defer, 4 release, 5 dead, 6 lapse, 7 cancel";
        assert_eq!(codes.join(", "), expected);
    }
}
