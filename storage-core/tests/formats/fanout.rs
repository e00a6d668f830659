//! Events, pages of targets and deliveries, as they are stored.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use storage_core::backend::{CheckedEvent, dispatch_step};
use storage_core::prelude::*;
use storage_core::{
    Delivery, ErrorKind, Event, FanoutStore, Job, JobFilter, JobId, Kind, ManualClock, Paging,
    Result, Target, Timestamp, limits,
};
use storage_memory::MemoryStore;

use crate::{damaged, seeded, timestamp};

/// Format 1, id, topic and version.
const HEAD: &[u8] = b"\x01\0\0\0\x03e-1\0\0\0\x06placed\0\0\0\x01";
const PAYLOAD: &[u8] = b"\0\0\0\x02{}";
const ADA: &[u8] = b"\0\0\0\x05email\0\0\0\x03ada\0\0\0\0";
const HOOK: &[u8] = b"\0\0\0\x04hook\0\0\0\x03a.b\0\0\0\x03url";
/// The groups of the page that starts with [`ADA`]: none, and `own`.
const GROUPS: &[u8] = b"\0\0\0\x05email\0\0\0\x03ada\0\0\0\x0b\0\0\0\0\0\0\0\x03own";
/// 2030-01-01T00:00:00Z.
const TIME: &[u8] = b"\0\0\x01\xb8\xda\xc5\xb4\0";

fn event() -> Event {
    let targets = [
        Target::new("hook", "a.b").snapshot("url"),
        Target::new("email", "ada"),
    ];
    Event::new("e-1", "placed", "{}").targets(targets)
}

/// The jobs that dispatch makes of `event`, in order, and the number of dead letters.
fn dispatch(event: &CheckedEvent) -> Result<(Vec<Job>, u64)> {
    let store = MemoryStore::with_clock(ManualClock::default());
    store.write(|tx| tx.insert_event(event))?;
    for _ in 0..=event.pages.len() {
        store.write(dispatch_step)?;
    }
    let rows = store.jobs(JobFilter::all(), Paging::limit(100))?.rows;
    let jobs = rows.into_iter().rev().map(|row| row.job).collect();
    Ok((jobs, store.stats()?.counts.dead))
}

fn deliveries(event: Event) -> Result<Vec<Job>> {
    Ok(dispatch(&CheckedEvent::new(event)?)?.0)
}

#[test]
fn a_stored_event_is_frozen() -> Result<()> {
    let stored = CheckedEvent::new(event())?;
    assert_eq!(stored.job.kind, Kind::new("outbox.fanout", 1)?);
    assert_eq!(stored.job.payload, [HEAD, &[0xff; 8], PAYLOAD].concat());
    assert_eq!(stored.pages, [[ADA, HOOK].concat()]);
    Ok(())
}

#[test]
fn named_groups_change_no_page_and_no_delivery() -> Result<()> {
    let targets = [
        Target::new("hook", "a.b").snapshot("url").group("own"),
        Target::new("email", "ada"),
    ];
    let grouped = Event::new("e-1", "placed", "{}").targets(targets);
    let (plain, stored) = (CheckedEvent::new(event())?, CheckedEvent::new(grouped)?);
    assert_eq!(
        stored.job.payload,
        [&plain.job.payload[..], GROUPS].concat()
    );
    assert_eq!(stored.pages, plain.pages);
    assert_ne!(stored.job.unique, plain.job.unique);

    let payloads = |jobs: Vec<Job>| Vec::from_iter(jobs.into_iter().map(|job| job.payload));
    assert_eq!(
        payloads(dispatch(&stored)?.0),
        payloads(dispatch(&plain)?.0)
    );
    Ok(())
}

#[test]
fn each_page_gets_the_groups_of_its_own_targets() -> Result<()> {
    let target = |number: usize| match Target::new("t", format!("{number:04}")) {
        target if number % 1000 == 999 => target.group(number.to_string()),
        target => target,
    };
    let store = MemoryStore::new();
    store.publish(
        Event::new("e", "t", "")
            .group("all")
            .targets((0..2001).map(target)),
    )?;
    while store.write(dispatch_step)?.is_some() {}
    let groups = store.group_stats(None, 9)?.into_iter();
    let sizes = groups.flat_map(|it| Some(format!("{} {}", it.group?, it.counts.available)));
    assert_eq!(Vec::from_iter(sizes), ["all 1999", "1999 1", "999 1"]);
    Ok(())
}

#[test]
fn a_delivery_and_its_id_are_frozen() -> Result<()> {
    let jobs = deliveries(event().ordering_key("k.1"))?;
    let frozen = [
        (
            "fanout.email.placed",
            "email.ada",
            "fanout.email.3.ada.k.1",
            ADA,
        ),
        (
            "fanout.hook.placed",
            "hook.a.b",
            "fanout.hook.3.a.b.k.1",
            HOOK,
        ),
    ];
    let mut ids = Vec::new();
    for (job, (name, group, key, target)) in jobs.iter().zip(frozen) {
        assert_eq!(job.kind, Kind::new(name, 1)?);
        assert_eq!(job.group, Some(group.parse()?));
        assert_eq!(job.ordering_key, Some(key.parse()?));
        assert_eq!(job.payload, [HEAD, TIME, PAYLOAD, target].concat());
        ids.push(Delivery::from_job(job)?.id.to_string());
    }
    assert_eq!(
        ids,
        [
            "68d2a2cd-7563-8b51-9e29-1d86ac1e6a14",
            "fd8b2360-791c-8266-a563-b3f82a5823a7"
        ]
    );
    Ok(())
}

#[test]
fn derived_ids_and_keys_are_unambiguous() -> Result<()> {
    let derived = |event_id, (kind, id), key| -> Result<_> {
        let event = Event::new(event_id, "t", "").targets([Target::new(kind, id)]);
        let job = deliveries(event.ordering_key(key))?.remove(0);
        Ok((Delivery::from_job(&job)?.id, job.ordering_key))
    };
    assert_ne!(
        derived("e", ("ab", "c"), "k")?.0,
        derived("e", ("a", "bc"), "k")?.0
    );
    assert_ne!(
        derived("ea", ("b", "c"), "k")?.0,
        derived("e", ("ab", "c"), "k")?.0
    );
    assert_ne!(
        derived("e", ("a", "b.c"), "d")?.1,
        derived("e", ("a", "b"), "c.d")?.1
    );
    Ok(())
}

fn to_many(count: usize, payload_bytes: usize, snapshot_bytes: usize) -> Result<CheckedEvent> {
    let target = |id: usize| Target::new("t", id.to_string()).snapshot(vec![0; snapshot_bytes]);
    CheckedEvent::new(Event::new("e", "t", vec![0; payload_bytes]).targets((0..count).map(target)))
}

#[test]
fn a_page_ends_at_a_thousand_jobs_or_sixteen_mebibytes() -> Result<()> {
    assert_eq!(to_many(1000, 0, 0)?.pages.len(), 1);
    assert_eq!(to_many(1001, 0, 0)?.pages.len(), 2);
    // With its envelope, each delivery is a little over 64 KiB.
    assert_eq!(to_many(255, 64 << 10, 0)?.pages.len(), 1);
    assert_eq!(to_many(256, 64 << 10, 0)?.pages.len(), 2);
    Ok(())
}

#[test]
fn an_event_past_a_limit_is_refused_by_name() {
    for (event, limit) in [
        (to_many(65, 0, 1 << 20), limits::SNAPSHOT_BYTES as u64),
        (to_many(4097, 1 << 20, 0), limits::FANOUT_BYTES),
        (
            to_many(1, 0, limits::PAYLOAD_BYTES),
            limits::PAYLOAD_BYTES as u64,
        ),
    ] {
        let error = event.map(drop).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(&limit.to_string()), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_event_reaches_its_targets_unchanged(
        (id, topic) in ("\\PC{1,8}", "\\PC{1,8}"),
        (version, time) in (1..=u32::MAX, timestamp()),
        payload in vec(any::<u8>(), 0..20),
        targets in btree_map(("[a-cé_]{1,4}", "\\PC{1,8}"), vec(any::<u8>(), 0..9), 0..4),
    ) {
        let target = |((kind, id), snapshot)| Target::new(kind, id).snapshot(snapshot);
        let targets: Vec<_> = targets.into_iter().map(target).collect();
        let event = Event::new(&id, &topic, &*payload).version(version).occurred_at(time);
        let mut reached = Vec::new();
        for job in deliveries(event.targets(targets.iter().rev().cloned()))? {
            let Delivery { event, target, .. } = Delivery::from_job(&job)?;
            prop_assert_eq!(
                (&event.id, &event.topic, event.version, event.occurred_at, &event.payload),
                (&id, &topic, version, time, &payload)
            );
            reached.push(target);
        }
        prop_assert_eq!(reached, targets);
    }

    #[test]
    fn any_payload_is_the_one_form_of_a_delivery_or_invalid(
        payload in damaged(Just([HEAD, TIME, PAYLOAD, HOOK].concat())),
    ) {
        let kind = Kind::new("fanout.hook.placed", 1)?;
        let job = Job::new(JobId::from_u128(0), kind, payload, Timestamp::MIN);
        match Delivery::from_job(&job) {
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Invalid),
            Ok(Delivery { event, target, .. }) => {
                let again = Event::new(event.id, event.topic, event.payload);
                // An id that no publisher could give is still read, and cannot be put again.
                if let Ok(jobs) = deliveries(again.occurred_at(event.occurred_at).targets([target])) {
                    prop_assert_eq!(&jobs[0].payload, &job.payload);
                }
            }
        }
    }

    #[test]
    fn any_envelope_is_dispatched_or_dies(envelope in damaged(Just([HEAD, TIME, PAYLOAD].concat()))) {
        let mut stored = CheckedEvent::new(event())?;
        stored.job.payload = envelope;
        let (jobs, dead) = dispatch(&stored)?;
        prop_assert!(matches!((jobs.len(), dead), (2, 0) | (0, 1)));
        for job in &jobs {
            Delivery::from_job(job)?;
        }
    }

    #[test]
    fn any_groups_are_dispatched_or_their_event_dies(groups in damaged(Just(GROUPS.to_vec()))) {
        let mut stored = CheckedEvent::new(event())?;
        stored.job.payload.extend(groups);
        let (jobs, dead) = dispatch(&stored)?;
        prop_assert!(matches!((jobs.len(), dead), (2, 0) | (0, 1)));
        prop_assert!(jobs.iter().all(|job| job.group.is_some()));
    }

    #[test]
    fn any_page_is_dispatched_whole_or_its_event_dies(page in damaged(Just([ADA, HOOK].concat()))) {
        let mut stored = CheckedEvent::new(event())?;
        stored.pages = vec![page.clone()];
        let (jobs, dead) = dispatch(&stored)?;
        let mut delivered = Vec::new();
        for job in &jobs {
            Delivery::from_job(job)?;
            delivered.extend_from_slice(&job.payload[HEAD.len() + TIME.len() + PAYLOAD.len()..]);
        }
        prop_assert_eq!(delivered, if dead == 0 { page } else { Vec::new() });
    }
}
