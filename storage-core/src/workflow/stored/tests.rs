//! Each record with every field set, and no two numbers alike, so that none can change its place.

use super::*;
use crate::Result;
use crate::encoding::testing::{check_record, literal};

fn counts(first: u64) -> StepCounts {
    StepCounts {
        total: first,
        done: first + 1,
        dead: first + 2,
        cancelled: first + 3,
    }
}

/// The stored form of `N` flags, of which only the one at `index` is set.
fn only<const N: usize>(index: usize) -> ([bool; N], String) {
    let flags = std::array::from_fn(|it| it == index);
    (flags, flags.map(|it| if it { "01" } else { "00" }).concat())
}

#[test]
fn the_keys_are_frozen() -> Result<()> {
    let keys = Keys("w");
    assert_eq!(keys.head(), literal("`fw` 00"));
    assert_eq!(keys.step(1), literal("`fw` 00 `a` 0001"));
    assert_eq!(keys.page(1, 2), literal("`fw` 00 `m` 0001 00000002"));
    assert_eq!(keys.ancestry(&Name::new("zip")?), literal("`fw` 00 `nzip`"));
    assert_eq!(
        keys.result(1, 0x203),
        literal("`fw` 00 `r` 0001 0000000000000203")
    );
    assert_eq!(page_number(&keys.page(1, 2)), Some(2));
    assert_eq!(result_place(&keys.result(1, 0x203)), Some(0x203));

    let position = Position {
        time: Timestamp::clamped(1),
        id: 2,
    };
    let stored = "`i` 0000e677d21fdbfe fffffffffffffffffffffffffffffffd";
    check_record(&position, stored, |it| listing_key(*it), listing_position);
    Ok(())
}

#[test]
fn a_head_is_frozen() {
    for ([is_cancelled, has_lost_a_job, is_being_pruned], flags) in (0..3).map(only) {
        let head = Head {
            fingerprint: b"hash".into(),
            position: Position {
                time: Timestamp::clamped(1),
                id: 2,
            },
            keep_for: Duration::from_millis(3),
            steps: 4,
            counts: counts(5),
            stuck_steps: 9,
            pending: [10, 11].into(),
            is_cancelled,
            has_lost_a_job,
            is_being_pruned,
            largest_result: 12,
            agenda_at: Timestamp::clamped(13),
            ended_at: Some(Timestamp::clamped(14)),
        };
        let stored = format!(
            "00000004 `hash` 0000000000000001 00000000000000000000000000000002 0000000000000003 0004
             00000005 00000006 00000007 00000008 0009 0002 000a 000b {flags}
             0000000c 000000000000000d 01 000000000000000e"
        );
        check_record(&head, &stored, Head::write, Head::read);
    }
}

#[test]
fn a_step_is_frozen() -> Result<()> {
    for ([is_done, has_ended, is_lost, is_stuck], flags) in (0..4).map(only) {
        let step = StepRecord {
            name: Name::new("zip")?,
            trigger: Trigger::AllEnded,
            after: vec![1, 2],
            next: vec![3],
            may_fail: true,
            phase: Phase::Cancelled,
            counts: counts(4),
            not_done: 8,
            not_ended: 9,
            needed_by: 10,
            signals: Signals {
                is_done,
                has_ended,
                is_lost,
                is_stuck,
            },
            pages: 11,
            next_page: 12,
            before: Some(counts(13)),
        };
        let stored = format!(
            "00000003 `zip` 01 0002 0001 0002 0001 0003 01 02
             00000004 00000005 00000006 00000007 0008 0009 000a {flags} 0000000b 0000000c
             01 0000000d 0000000e 0000000f 00000010"
        );
        check_record(&step, &stored, StepRecord::write, StepRecord::read);
    }
    Ok(())
}

#[test]
fn a_page_of_members_is_frozen() {
    use Standing::{Cancelled, Dead, Done, Queued};
    let jobs = (10..).map(JobId::from_u128);
    let page = MemberPage(jobs.zip([Queued, Dead, Done, Cancelled]).collect());
    let stored = "04 0000000000000000000000000000000a 00 0000000000000000000000000000000b 01
        0000000000000000000000000000000c 02 0000000000000000000000000000000d 03";
    // A page that is of no more use is not stored. An empty one stands for it here.
    let write = |page: &MemberPage| page.write().unwrap_or(vec![0]);
    check_record(&page, stored, write, MemberPage::read);
}

#[test]
fn an_ancestry_is_frozen() {
    let first = Ancestry::new(1, [].into_iter());
    let parent = Ancestry::new(10, [&first].into_iter());
    let ancestry = Ancestry::new(11, [&parent].into_iter());
    check_record(
        &ancestry,
        "000b 00000002 02 04",
        Ancestry::write,
        Ancestry::read,
    );
}
