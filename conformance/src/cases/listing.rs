//! Pages, cursors, filters and lookups.

use std::cmp::Reverse;

use storage_core::backend::Position;
use storage_core::{
    Cursor, DeadFilter, DeadLetterId, ErrorKind, JobFilter, JobId, JobState, Key, NewJob, Outbox,
    Paging, Result, Timestamp, Transactor, Verdict,
};

use crate::check::{Outcome, holds, refused, same};
use crate::rig::{Rig, WORK, job, jobs, kind, labels};

/// Either listing, as positions and the next cursor.
type Lister = fn(&Rig, Paging) -> Result<(Vec<Position>, Option<Cursor>)>;

const JOBS: Lister = |t, paging| {
    let page = t.jobs(JobFilter::all(), paging)?;
    Ok((
        page.rows
            .iter()
            .map(|row| Position::from(&row.job))
            .collect(),
        page.next,
    ))
};
const DEAD: Lister = |t, paging| {
    let page = t.dead_letters(DeadFilter::all(), paging)?;
    Ok((page.rows.iter().map(Position::from).collect(), page.next))
};

/// Fills both listings with four rows at each of three times, which are not in put order.
fn fill(t: &Rig) -> Result<()> {
    for step in [0, 20, -10] {
        t.clock.set(t.at(step));
        t.bury(jobs(4))?;
        t.put_all(vec![job("").due(Timestamp::MAX); 4])?;
    }
    Ok(())
}

pub(crate) fn pages_newest_first_through_ties(t: Rig) -> Outcome {
    fill(&t)?;
    for list in [JOBS, DEAD] {
        let (all, _) = list(&t, Paging::limit(100))?;
        holds(
            all.len() == 12 && all.is_sorted_by_key(Reverse),
            "12 rows, descending",
            &all,
            "a listing goes by time, then id, descending",
        );
        let mut cursor = None;
        for expected in all.chunks(3) {
            let (page, next) = list(&t, Paging::limit(3).after(cursor))?;
            same(
                page,
                expected,
                "pages neither skip nor repeat rows of one time",
            );
            cursor = next.map(|next| next.to_string().parse()).transpose()?;
            same(cursor, next, "a cursor round-trips as text");
        }
        same(cursor, None, "the last page has no next one");
    }
    Ok(())
}

pub(crate) fn page_has_ten_to_a_thousand_rows(t: Rig) -> Outcome {
    t.bury(jobs(1001))?;
    t.put_all(jobs(1001))?;
    for list in [JOBS, DEAD] {
        for (paging, rows) in [
            (Paging::default(), 10),
            (Paging::limit(0), 10),
            (Paging::limit(1), 1),
            (Paging::limit(1000), 1000),
        ] {
            let (page, next) = list(&t, paging)?;
            same(
                (page.len(), next.is_some()),
                (rows, true),
                "a page has its limit of rows, 10 by default, and says that more follow",
            );
        }
        refused(
            list(&t, Paging::limit(1001)),
            ErrorKind::Invalid,
            "a page has at most 1,000 rows",
        );
    }
    Ok(())
}

pub(crate) fn byte_budget_ends_a_page_and_loses_no_row(t: Rig) -> Outcome {
    let sized = |size| NewJob::new(WORK, vec![b'x'; size]);
    // Every other job has been replayed, in case the backend keeps those apart.
    for (index, size) in [1, 30, 0, 0, 6, 5, 4, 1].into_iter().rev().enumerate() {
        t.advance(1);
        if index % 2 == 0 {
            t.add(sized(size).due(Timestamp::MAX))?;
        } else {
            t.bury([sized(size)])?;
            t.replay_everything()?;
            t.settle(&t.claim_all()?[0], Verdict::Defer(Timestamp::MAX.into()))?;
        }
    }
    for size in [1, 30, 0, 0, 6, 5, 4, 1].into_iter().rev() {
        t.advance(1);
        t.bury([sized(size)])?;
    }
    for list in [JOBS, DEAD] {
        let (all, mut cursor) = (list(&t, Paging::limit(100))?.0, None);
        for rows in [0..2, 2..6, 6..8] {
            let page;
            (page, cursor) = list(&t, Paging::limit(100).byte_budget(10).after(cursor))?;
            same(
                (&page[..], cursor.is_some()),
                (&all[rows.clone()], rows.end < 8),
                "a page ends with the row that passes its byte budget, and says whether more follow",
            );
        }
    }
    Ok(())
}

pub(crate) fn cursor_survives_the_deletion_of_its_row(t: Rig) -> Outcome {
    fill(&t)?;
    for (index, list) in [JOBS, DEAD].into_iter().enumerate() {
        let ((all, _), (_, cursor)) = (list(&t, Paging::limit(100))?, list(&t, Paging::limit(2))?);
        let Position { time, id } = all[1];
        let made = if index == 0 {
            let _ = t.cancel(JobId::from_u128(id), false)?;
            Cursor::after_job(time, JobId::from_u128(id))
        } else {
            t.purge(DeadLetterId::from_u128(id))?;
            Cursor::after_dead_letter(time, DeadLetterId::from_u128(id))
        };
        same(
            list(&t, Paging::limit(100).after(cursor))?.0,
            &all[2..],
            "a cursor outlives its row",
        );
        same(
            list(&t, Paging::limit(100).after(made))?.0,
            &all[2..],
            "a cursor can be made from a row's time and id",
        );
    }
    Ok(())
}

pub(crate) fn cursor_from_a_time_is_strictly_before_it(t: Rig) -> Outcome {
    fill(&t)?;
    for list in [JOBS, DEAD] {
        let (all, _) = list(&t, Paging::limit(100))?;
        for (time, skipped) in [
            (Timestamp::MAX, 0),
            (t.at(1), 4),
            (t.at(0), 8),
            (Timestamp::MIN, 12),
        ] {
            same(
                list(&t, Paging::limit(100).after(Cursor::before(time)))?.0,
                &all[skipped..],
                "a cursor from a time gives the rows strictly before it",
            );
        }
    }
    Ok(())
}

pub(crate) fn cursor_may_hold_any_id(t: Rig) -> Outcome {
    fill(&t)?;
    let (all, _) = JOBS(&t, Paging::limit(100))?;
    for id in [
        1,
        all[5].id + 1,
        all[5].id ^ (0xf << 76),
        all[0].id,
        all[11].id,
        u128::MAX,
    ] {
        let bound = Position { time: t.at(0), id };
        let below: Vec<_> = all.iter().copied().filter(|&row| row < bound).collect();
        let cursor = Cursor::after_job(bound.time, JobId::from_u128(id));
        same(
            JOBS(&t, Paging::limit(100).after(cursor))?.0,
            below,
            "a cursor compares by time and then id, even if no row has that id",
        );
    }
    Ok(())
}

pub(crate) fn cursor_belongs_to_one_listing_and_outbox(t: Rig) -> Outcome {
    fill(&t)?;
    let (handle, elsewhere) = (t.second_handle()?, (t.other_outbox)()?);
    for (list, other_list) in [(JOBS, DEAD), (DEAD, JOBS)] {
        let paging = Paging::default().after(list(&t, Paging::limit(1))?.1);
        same(
            list(&handle, paging)?,
            list(&t, paging)?,
            "a cursor works on every handle of its outbox",
        );
        refused(
            other_list(&t, paging),
            ErrorKind::Invalid,
            "a cursor is refused on the other listing",
        );
        refused(
            list(&elsewhere, paging),
            ErrorKind::Invalid,
            "a cursor is refused on another outbox",
        );
    }
    same(
        t.write(|tx| tx.outbox_id())?,
        t.read(|tx| tx.outbox_id())?,
        "a cursor works in reads and writes alike",
    );
    Ok(())
}

pub(crate) fn replayed_job_is_listed_by_its_creation_time(t: Rig) -> Outcome {
    t.bury([job("old")])?;
    t.advance(5);
    t.put(job("new"))?;
    t.advance(5);
    t.replay_everything()?;
    same(
        labels(&t.rows()?),
        ["new", "old"],
        "a replayed job is listed by its creation time",
    );
    Ok(())
}

pub(crate) fn filters_apply_before_the_limit(t: Rig) -> Outcome {
    for new in [
        job("a").group("g"),
        NewJob::new((WORK, 2), "b").group("g").ordering_key("k"),
        job("c").ordering_key("k"),
    ] {
        t.put(new)?;
        t.advance(1);
    }
    t.put_all(vec![NewJob::new("other", ""); 20])?;
    let (all, group, key) = (JobFilter::all, Key::new("g")?, Key::new("k")?);
    for (filter, expected) in [
        (all().name(WORK.parse()?), vec!["c", "b", "a"]),
        (all().kind(&kind(WORK)?), vec!["c", "a"]),
        (all().group(group.clone()), vec!["b", "a"]),
        (all().ordering_key(key.clone()), vec!["c", "b"]),
        (all().group(group.clone()).ordering_key(key), vec!["b"]),
        (all().state(JobState::Blocked), vec!["c"]),
        (all().state(JobState::Blocked).group(group), vec![]),
    ] {
        let rule = format!("a page has the jobs that match all of {filter:?}");
        same(
            labels(&t.jobs(filter, Paging::limit(3))?.rows),
            expected,
            &rule,
        );
    }
    Ok(())
}

pub(crate) fn finds_a_job_by_id_or_unique_key(t: Rig) -> Outcome {
    let id = t.add(job("a").unique_key("key"))?;
    let other = t.add(job("b").unique_key("other"))?;
    let rule = "a job is found by its id or unique key, while it is in the queue";
    same(labels(t.job(id)?.as_slice()), ["a"], rule);
    same(t.job_by_key("key")?, t.job(id)?, rule);
    for unknown in [0, id.as_u128() ^ 1, id.as_u128() ^ (0xf << 76), u128::MAX] {
        if unknown != other.as_u128() {
            same(t.job(JobId::from_u128(unknown))?, None, rule);
        }
    }
    same(t.job_by_key("unknown")?, None, rule);
    t.settle(&t.claim_next("a")?, Verdict::Done)?;
    same((t.job(id)?, t.job_by_key("key")?), (None, None), rule);
    Ok(())
}

pub(crate) fn lookup_obeys_the_rest_of_its_filter_and_the_cursor(t: Rig) -> Outcome {
    let id = t.add(job("a").unique_key("key"))?;
    let other = t.add(job("b"))?;
    let (mut by_id, mut by_key) = (JobFilter::all(), JobFilter::all());
    (by_id.id, by_key.unique_key) = (Some(id), Some(Key::new("key")?));
    for lookup in [by_id, by_key] {
        let mut of_other = lookup.clone();
        (of_other.id, of_other.unique_key) = (Some(other), Some(Key::new("key")?));
        for (filter, after, found) in [
            (lookup.clone().state(JobState::Available), None, 1),
            (lookup.clone().state(JobState::Blocked), None, 0),
            (lookup.clone().kind(&kind("other")?), None, 0),
            (of_other, None, 0),
            (lookup.clone(), Some(Cursor::before(t.at(1))), 1),
            (lookup, Some(Cursor::after_job(t.at(0), id)), 0),
        ] {
            let rule = format!("every part of {filter:?} holds, after the cursor {after:?}");
            let page = t.jobs(filter, Paging::default().after(after))?;
            same(page.rows.len(), found, &rule);
        }
    }
    Ok(())
}
