//! What is at a limit is stored whole; what is past it is refused.

use storage_core::limits::{
    CLAIM_JOBS, ERROR_BYTES, HEADER_BYTES, KEY_BYTES, NAME_BYTES, PAYLOAD_BYTES,
};
use storage_core::{
    Claim, ErrorKind, ErrorText, Fenced, Job, JobFilter, Key, Kind, LeaseTtl, LeasedJob, NewJob,
    Outbox, Paging, Result, Timestamp, Transactor, Verdict, When,
};

use crate::check::{Outcome, holds, none, refused, same};
use crate::rig::{
    LEASE, Rig, WORK, dead, job, jobs, kind, labels, ms, numbered, retry_in, up_to, work,
};
use crate::settings;

/// Text that does not compress, since some indexes limit an entry's compressed size.
fn text(bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(bytes as u64);
    (0..bytes).map(|_| random.alphanumeric()).collect()
}

pub(crate) fn longest_texts_are_kept(t: Rig) -> Outcome {
    let (kind, key) = (Kind::new(text(NAME_BYTES), u32::MAX)?, text(KEY_BYTES));
    let value = text(HEADER_BYTES - 1);
    t.put(
        NewJob::new(&kind, "a")
            .unique_key(&key)
            .ordering_key(&key)
            .group(&key)
            .header("h", &value),
    )?;
    let rule = "a name, version, key and headers at their limits are kept whole";
    same(t.job_by_key(&key)?.is_some(), true, rule);
    t.bury([])?;
    t.replay_everything()?;
    let found = t
        .claim(&up_to(1)?.with_kind(kind.clone(), 1))?
        .pop()
        .map(|held| held.job);
    let key = Some(Key::new(key)?);
    same(
        found.map(|job| {
            (
                job.headers.get("h") == Some(&value),
                job.kind,
                job.ordering_key,
                job.group,
            )
        }),
        Some((true, kind.clone(), key.clone(), key)),
        rule,
    );
    same(t.pause(kind.name().as_str())?, true, rule);
    Ok(())
}

pub(crate) fn largest_payload_is_kept(t: Rig) -> Outcome {
    let mut payload = text(4096).repeat(PAYLOAD_BYTES / 4096).into_bytes();
    payload[PAYLOAD_BYTES - 1] = 0;
    t.put(NewJob::new(WORK, payload.clone()))?;
    let held = t.claim_all()?;
    holds(
        matches!(&held[..], [held] if held.job.payload == payload),
        "the same 16 MiB",
        &held,
        "a payload at the limit is kept whole",
    );
    Ok(())
}

pub(crate) fn past_a_limit_nothing_is_written(t: Rig) -> Outcome {
    let key = text(KEY_BYTES + 1);
    for (limit, past) in [
        (NAME_BYTES, NewJob::new(text(NAME_BYTES + 1).as_str(), "")),
        (KEY_BYTES, job("").unique_key(&key)),
        (KEY_BYTES, job("").ordering_key(&key)),
        (KEY_BYTES, job("").group(&key)),
        (HEADER_BYTES, job("").header("h", text(HEADER_BYTES))),
        (PAYLOAD_BYTES, NewJob::new(WORK, vec![0; PAYLOAD_BYTES + 1])),
    ] {
        let result = t.put_all([job("valid"), past]);
        let message = result
            .as_ref()
            .err()
            .map(ToString::to_string)
            .unwrap_or_default();
        refused(result, ErrorKind::Invalid, "a put past a limit is invalid");
        holds(
            [limit, limit + 1]
                .iter()
                .all(|number| message.contains(&number.to_string())),
            &format!("{limit} and {}", limit + 1),
            &message,
            "the error names the limit and the value",
        );
    }
    for bad in [
        NewJob::new((WORK, 0), ""),
        NewJob::new("a\nb", ""),
        job("").unique_key(""),
        job("").group("a\0"),
        NewJob::new(Kind::event(), ""),
        job("").due(std::time::Duration::MAX),
    ] {
        refused(t.put(bad), ErrorKind::Invalid, "a malformed job is invalid");
    }
    none(t.queued()?, "an invalid put writes nothing");
    Ok(())
}

pub(crate) fn texts_are_compared_exactly(t: Rig) -> Outcome {
    let texts = [
        "a",
        "A",
        "a ",
        " a",
        "%",
        "_",
        "\u{e9}",
        "e\u{301}",
        "1",
        "01",
        "1.0",
        "NULL",
        "'; --",
        "\"{a,b}\\",
        "$1 ?",
        "🦀",
    ];
    let rule = "names and keys are text, compared exactly";
    for text in texts {
        let new = NewJob::new(text, text)
            .unique_key(text)
            .ordering_key(text)
            .group(text);
        same(t.put(new)?.created, true, rule);
    }
    for text in texts {
        let all = JobFilter::all;
        for filter in [
            all().name(text.parse()?),
            all().group(text.parse()?),
            all().ordering_key(text.parse()?),
        ] {
            same(
                labels(&t.jobs(filter, Paging::default())?.rows),
                [text],
                rule,
            );
        }
        same(labels(t.job_by_key(text)?.as_slice()), [text], rule);
        same(
            labels(&t.claim(&up_to(10)?.with_kind(kind(text)?, 10))?),
            [text],
            rule,
        );
        same(t.pause(text)?, true, rule);
    }
    Ok(())
}

pub(crate) fn earliest_and_latest_times_are_kept(t: Rig) -> Outcome {
    let rule = "every time from 1970 to 9999 is kept";
    let last = t.add(job("last").due(Timestamp::MAX))?;
    t.put(job("first").due(Timestamp::MIN))?;
    same(t.row(last)?.job.due, Timestamp::MAX, rule);
    same(t.next_due()?, Some(Timestamp::MIN), rule);
    let held = t.claim_next("first")?;
    same(t.extend(&held, u64::MAX)?, [Fenced::Applied], rule);
    same(
        t.row(held.job.id)?.lease_end,
        Some(Timestamp::MAX),
        "a lease ends in 9999 at the latest",
    );
    t.settle(&held, retry_in(u64::MAX))?;
    same(
        t.row(held.job.id)?.job.due,
        Timestamp::MAX,
        "a retry is due in 9999 at the latest",
    );
    Ok(())
}

pub(crate) fn lengths_are_cut_to_milliseconds(t: Rig) -> Outcome {
    let length = std::time::Duration::from_micros(2999);
    let (ttl, rule) = (
        LeaseTtl::new(length)?,
        "a length of time is cut to milliseconds",
    );
    let id = t.add(job("a").due(length))?;
    same(t.row(id)?.job.due, t.at(2), rule);
    t.advance(2);
    let held = t.claim(&Claim::new(1, ttl)?.with_kind(kind(WORK)?, 1))?;
    same(held.first().map(|held| held.lease_end), Some(t.at(2)), rule);
    t.advance(1);
    t.write(|tx| tx.extend(&[held[0].lease()], ttl))?;
    same(t.row(id)?.lease_end, Some(t.at(2)), rule);
    t.settle(&held[0], Verdict::Defer(length.into()))?;
    same(t.row(id)?.job.due, t.at(2), rule);
    Ok(())
}

pub(crate) fn error_text_is_never_refused(t: Rig) -> Outcome {
    let long = format!("a{}", "é".repeat(ERROR_BYTES));
    for (given, kept) in [
        ("", ""),
        ("a\0b\n'", "a\u{fffd}b\n'"),
        (&long, &long[..ERROR_BYTES - 1]),
    ] {
        let rule = "an error text is kept, with NUL replaced, up to 16 KiB";
        t.put(job("a"))?;
        t.settle(
            &t.claim_next("a")?,
            Verdict::Retry(When::NOW, ErrorText::new(given)),
        )?;
        let held = t.claim_next("a")?;
        same(
            held.job.last_error.as_ref().map(ErrorText::as_str),
            Some(kept),
            rule,
        );
        t.settle(&held, Verdict::Dead(ErrorText::new(given)))?;
        let letter = t.letter()?;
        same(letter.reason.as_str(), kept, rule);
        t.purge(letter.id)?;
    }
    Ok(())
}

pub(crate) fn largest_claim_is_whole(t: Rig) -> Outcome {
    let rule = "a claim is for 1 to 1,000 jobs";
    refused(up_to(0), ErrorKind::Invalid, rule);
    refused(up_to(CLAIM_JOBS + 1), ErrorKind::Invalid, rule);
    t.put_all(jobs(CLAIM_JOBS + 1))?;
    let held = t.claim(&work(CLAIM_JOBS)?)?;
    same(labels(&held), numbered(CLAIM_JOBS), rule);
    let leases: Vec<_> = held.iter().map(LeasedJob::lease).collect();
    same(
        t.write(|tx| tx.extend(&leases, LeaseTtl::new(ms(2 * LEASE))?))?,
        [Fenced::Applied; CLAIM_JOBS],
        "a whole claim can be extended at once",
    );
    t.settle_all(&held, &Verdict::Done)?;
    same(t.queued()?, ["1000"], rule);
    Ok(())
}

pub(crate) fn attempts_and_lapses_count_on(t: Rig) -> Outcome {
    let count = u32::try_from(settings::COUNT.get()?)?;
    let rule = "attempts and lapses are counted past what a small integer holds";
    let counts = |job: &Job| (job.attempts, job.lapses);
    t.put_all([job("retried"), job("lapsed")])?;
    let mut held = Vec::<LeasedJob>::new();
    for round in 1..=count {
        t.advance(LEASE);
        held = t.write(|tx| -> Result<_> {
            if let Some(retried) = held.first() {
                let again = Verdict::Retry(Timestamp::MIN.into(), ErrorText::new("failed"));
                tx.settle(&[retried.lease().settle(again)])?;
            }
            tx.claim(&work(2)?)
        })?;
        let came = Vec::from_iter(held.iter().map(|held| counts(&held.job)));
        same(came, [(round, 0), (1, round - 1)], rule);
    }
    t.settle_all(&held, &Verdict::Release)?;
    let released = [t.row(held[0].job.id)?, t.row(held[1].job.id)?];
    same(
        released.map(|row| counts(&row.job)),
        [(count - 1, 0), (0, count - 1)],
        rule,
    );
    t.settle_all(&t.claim_all()?, &dead())?;
    let died = Vec::from_iter(t.letters()?.iter().map(|letter| counts(&letter.job)));
    same(died, [(1, count - 1), (count, 0)], rule);
    Ok(())
}
