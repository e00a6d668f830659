//! The rows and tallies in which core keeps the history.

use storage_core::backend::{
    HistoryEntry, HistoryRow, HistoryScan, HistoryStore, Position, ReadHistory, TallyRange,
};
use storage_core::{
    JobId, JobOutcome, Key, Name, Outbox, Result, Tally, Timestamp, Transaction, Transactor, Wake,
};

use super::records::missing;
use crate::check::{Outcome, none, same};
pub(crate) use crate::race::no_tally_is_lost;
use crate::rig::{Factory, Rig, WORK, abort, aborted, jobs, sorted};
use crate::suite::Parts;

const MINUTE: i64 = 60_000;
const DONE: Option<JobOutcome> = Some(JobOutcome::Done);

pub(crate) fn history(tx: &mut dyn Transaction) -> Result<&mut dyn HistoryStore> {
    tx.history().ok_or_else(|| missing("Store::history"))
}

fn read<T>(t: &Rig, call: impl FnOnce(&mut dyn ReadHistory) -> Result<T>) -> Result<T> {
    t.read(|tx| {
        call(
            tx.read_history()
                .ok_or_else(|| missing("Inspect::read_history"))?,
        )
    })
}

/// Ids of the backend's own making, ascending.
fn ids(t: &Rig, count: usize) -> Result<Vec<JobId>> {
    let receipts = t.put_all(jobs(count))?;
    Ok(sorted(receipts.iter().map(|it| it.id).collect()))
}

fn row(id: JobId, outcome: Option<JobOutcome>, at: Timestamp) -> Result<HistoryRow> {
    Ok(HistoryRow::new(
        id,
        Name::new(WORK)?,
        None,
        outcome,
        at,
        b"data".into(),
    ))
}

fn tally(name: &str, minute: i64, columns: [i64; 8]) -> Result<Tally> {
    let time = Timestamp::clamped(minute * MINUTE);
    Ok(Tally::from_columns(Name::new(name)?, time, columns))
}

fn save(t: &Rig, rows: &[HistoryRow], tallies: &[Tally]) -> Result<()> {
    t.write(|tx| history(tx)?.save_history(rows, tallies))
}

fn rows_of(t: &Rig, ids: &[JobId]) -> Result<Vec<HistoryRow>> {
    let mut rows = read(t, |history| history.history_rows(ids))?.rows;
    rows.sort_by_key(|row| row.id);
    Ok(rows)
}

fn scan(t: &Rig, scans: &[HistoryScan]) -> Result<Vec<Vec<HistoryEntry>>> {
    read(t, |history| history.scan_history(scans))
}

fn entries<'a>(rows: impl IntoIterator<Item = &'a HistoryRow>) -> Vec<HistoryEntry> {
    let entry = |row: &HistoryRow| HistoryEntry::new(row.position(), row.data.len());
    rows.into_iter().map(entry).collect()
}

fn minutes(name: &str, from: i64, before: i64, limit: usize) -> Result<TallyRange> {
    let time = |minute| Timestamp::clamped(minute * MINUTE);
    Ok(TallyRange::new(
        Name::new(name)?,
        time(from),
        time(before),
        limit,
    ))
}

fn tallies(t: &Rig, ranges: &[TallyRange]) -> Result<Vec<Tally>> {
    read(t, |history| history.tallies(ranges))
}

fn names(t: &Rig) -> Result<Vec<String>> {
    let names = read(t, |history| history.history_names())?;
    Ok(sorted(names.iter().map(Name::to_string).collect()))
}

pub(crate) fn keep_every_field(t: Rig) -> Outcome {
    // Random, so that no backend can compress them into an index entry.
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = |length| String::from_iter((0..length).map(|_| random.lowercase()));
    let ids = ids(&t, 6)?;
    let outcomes = JobOutcome::ALL.iter().copied().map(Some).chain([None]);
    let rows = ids
        .iter()
        .zip(outcomes)
        .map(|(&id, it)| row(id, it, t.at(-5)));
    let mut rows = rows.collect::<Result<Vec<_>>>()?;
    (rows[0].at, rows[0].data) = (Timestamp::MIN, Vec::new());
    (rows[1].at, rows[1].data) = (Timestamp::MAX, Vec::from_iter(0..=255));
    rows[2].name = Name::new(text(storage_core::limits::NAME_BYTES))?;
    rows[2].group = Some(Key::new(text(storage_core::limits::KEY_BYTES))?);
    rows[3].data = text(3 << 20).into_bytes();
    save(&t, &rows, &[])?;

    let other = t.second_handle()?;
    same(
        rows_of(&other, &ids)?,
        rows,
        "a row is read as it was saved",
    );
    let foreign = [JobId::from_u128(0), JobId::from_u128(u128::MAX)];
    none(rows_of(&other, &foreign)?, "any id may be asked for");
    same(
        read(&other, |history| history.history_rows(&ids[5..]))?.now,
        t.at(0),
        "rows come with the store's time, even if there are none",
    );
    Ok(())
}

pub(crate) fn row_replaces_the_one_with_its_id(t: Rig) -> Outcome {
    let id = ids(&t, 1)?[0];
    let scans = [None, Some(JobOutcome::Dead), DONE].map(|it| HistoryScan::new(it, 9));
    for (index, outcome) in [(0, None), (1, Some(JobOutcome::Dead)), (0, None), (2, DONE)] {
        t.advance(1);
        let mut row = row(id, outcome, t.at(0))?;
        row.data = vec![7; index];
        save(&t, std::slice::from_ref(&row), &[])?;
        let mut expected = [Vec::new(), Vec::new(), Vec::new()];
        expected[index] = entries([&row]);
        let rule = "a job has one row, which is the last that was saved";
        same(scan(&t, &scans)?, expected, rule);
        same(rows_of(&t, &[id])?, [row], rule);
    }
    Ok(())
}

pub(crate) fn changes_commit_or_roll_back(t: Rig) -> Outcome {
    let ids = ids(&t, 2)?;
    let (kept, undone) = (row(ids[0], DONE, t.at(0))?, row(ids[1], DONE, t.at(0))?);
    let counted = [tally(WORK, 1, [1; 8])?];
    save(&t, std::slice::from_ref(&kept), &counted)?;
    aborted(t.write(|tx| {
        let history = history(tx)?;
        history.prune_history(&[kept.position()], &[])?;
        history.save_history(std::slice::from_ref(&undone), &counted)?;
        let seen = history.history_rows(&ids)?.rows;
        same(seen, [undone.clone()], "a transaction sees its own changes");
        abort()
    }))?;
    let rule = "a rollback undoes what was saved and pruned";
    same(rows_of(&t, &ids)?, [kept], rule);
    same(tallies(&t, &[minutes(WORK, 0, 9, 9)?])?, counted, rule);
    Ok(())
}

pub(crate) fn scan_goes_back_by_time_and_then_id(t: Rig) -> Outcome {
    let rows = ids(&t, 6)?.into_iter().zip([5, 1, 3, 3, 3, -2]);
    let rows = rows.map(|(id, time)| row(id, DONE, t.at(time)));
    let rows = rows.collect::<Result<Vec<_>>>()?;
    save(&t, &rows, &[])?;
    let before = |position, limit| {
        let mut scan = HistoryScan::new(DONE, limit);
        scan.before = position;
        scan
    };
    let at_3 = |id| Position { time: t.at(3), id };
    let expected = |indexes: &[usize]| entries(indexes.iter().map(|&index| &rows[index]));
    let scans = [
        HistoryScan::new(DONE, 9),
        before(rows[3].position(), 2),
        before(at_3(0), 9),
        before(at_3(u128::MAX), 1),
        before(rows[5].position(), 9),
    ];
    same(
        scan(&t, &scans)?,
        [&[0, 4, 3, 2, 1, 5][..], &[2, 1], &[1, 5], &[4], &[]].map(expected),
        "each scan has the last rows that are strictly before its position",
    );
    Ok(())
}

pub(crate) fn scan_matches_exactly_and_before_its_limit(t: Rig) -> Outcome {
    let names = ["a_b", "a.b", "a_b.c"].map(Name::new);
    let groups = ["g", "G", "g ", "%"].map(|group| Key::new(group).map(Some));
    let names = names.into_iter().collect::<Result<Vec<_>>>()?;
    let groups = groups.into_iter().chain([Ok(None)]);
    let groups = groups.collect::<Result<Vec<_>>>()?;
    let outcomes = [DONE, Some(JobOutcome::Cancelled), None];

    let (mut rows, mut scans) = (Vec::new(), Vec::new());
    for (index, id) in ids(&t, 135)?.into_iter().enumerate() {
        let mut row = row(id, outcomes[index % 3], t.at(index as i64))?;
        (row.name, row.group) = (names[index / 3 % 3].clone(), groups[index / 9 % 5].clone());
        rows.push(row);
    }
    for row in &rows[..45] {
        for name in [None, Some(row.name.clone())] {
            let mut scan = HistoryScan::new(row.outcome, 2);
            (scan.name, scan.group) = (name, row.group.clone());
            scans.push(scan);
        }
    }
    save(&t, &rows, &[])?;
    for (found, scan) in scan(&t, &scans)?.into_iter().zip(&scans) {
        let matches = |row: &&HistoryRow| {
            row.outcome == scan.outcome
                && scan.name.as_ref().is_none_or(|name| row.name == *name)
                && (scan.group.is_none() || row.group == scan.group)
        };
        same(
            (scan, found),
            (scan, entries(rows.iter().rev().filter(matches).take(2))),
            "a scan has the last rows of exactly its name, group and outcome",
        );
    }
    Ok(())
}

pub(crate) fn tallies_add_up_by_name_and_minute(t: Rig) -> Outcome {
    let [b1, a2, a3, a4] = [("b", 1), ("a", 2), ("a", 3), ("a", 4)]
        .map(|(name, minute)| tally(name, minute, [minute; 8]));
    let (b1, a2, a3, a4) = (b1?, a2?, a3?, a4?);
    save(&t, &[], &[a4.clone(), a2, b1.clone(), a3.clone()])?;
    let large = 1 << 40;
    let other = t.second_handle()?;
    save(&other, &[], &[tally("a", 2, [1, 2, 3, 4, 5, 6, large, 9])?])?;
    save(&other, &[], &[tally("a", 2, [0, 0, 0, 0, 0, 0, large, 5])?])?;
    let a2 = tally("a", 2, [3, 4, 5, 6, 7, 8, 2 * large + 2, 9])?;
    same(
        tallies(&t, &[minutes("a", 0, 9, 9)?])?,
        [a2.clone(), a3.clone(), a4],
        "the tallies of one name and minute are summed, but for the longest run",
    );
    let ranges = [
        ("b", 0, 9, 9),
        ("a", 3, 4, 9),
        ("c", 0, 9, 9),
        ("a", 0, 9, 2),
    ];
    let ranges = ranges.map(|(name, from, before, limit)| minutes(name, from, before, limit));
    same(
        tallies(&t, &ranges.into_iter().collect::<Result<Vec<_>>>()?)?,
        [b1, a3.clone(), a2, a3],
        "each range has its first minutes, from its start and before its end",
    );
    Ok(())
}

pub(crate) fn names_are_those_with_a_row_or_a_tally(t: Rig) -> Outcome {
    none(names(&t)?, "a new outbox has no history");
    let mut rows = Vec::new();
    let kinds = [
        ("open", None),
        ("both", DONE),
        ("both", None),
        ("ended", DONE),
    ];
    for (id, (name, outcome)) in ids(&t, 4)?.into_iter().zip(kinds) {
        rows.push(row(id, outcome, t.at(0))?);
        rows.last_mut().ok_or("no row")?.name = Name::new(name)?;
    }
    save(
        &t,
        &rows,
        &[tally("both", 1, [1; 8])?, tally("counted", 1, [1; 8])?],
    )?;
    let rule = "each name that has a row or a tally is listed once";
    same(names(&t)?, ["both", "counted", "ended", "open"], rule);
    let positions = Vec::from_iter(rows.iter().map(HistoryRow::position));
    t.write(|tx| history(tx)?.prune_history(&positions[1..], &[]))?;
    same(names(&t)?, ["both", "counted", "open"], rule);
    Ok(())
}

pub(crate) fn prune_spares_a_row_that_has_moved(t: Rig) -> Outcome {
    let ids = ids(&t, 3)?;
    let rows = ids
        .iter()
        .map(|&id| row(id, Some(JobOutcome::Dead), t.at(0)));
    let rows = rows.collect::<Result<Vec<_>>>()?;
    let counted = [
        tally("a", 1, [1; 8])?,
        tally("a", 2, [1; 8])?,
        tally("b", 1, [1; 8])?,
    ];
    save(&t, &rows, &counted)?;
    save(&t.second_handle()?, &[], &counted[..1])?;
    let replayed = row(ids[1], None, t.at(1))?;
    save(&t, std::slice::from_ref(&replayed), &[])?;

    let minute = [(counted[0].name.clone(), counted[0].minute)];
    let positions = [rows[0].position(), rows[1].position()];
    t.write(|tx| history(tx)?.prune_history(&positions, &minute))?;
    same(
        rows_of(&t, &ids)?,
        [replayed, rows[2].clone()],
        "only the rows that are still at the given positions are pruned",
    );
    same(
        tallies(&t, &[minutes("a", 0, 9, 9)?, minutes("b", 0, 9, 9)?])?,
        &counted[1..],
        "only the given minutes are pruned, and whole",
    );
    Ok(())
}

pub(crate) fn skipping_lasts_for_one_transaction(t: Rig) -> Outcome {
    let ids = ids(&t, 1)?;
    let rows = [row(ids[0], DONE, t.at(0))?];
    t.write(|tx| {
        history(tx)?.skip_history();
        history(tx)?.save_history(&rows, &[tally(WORK, 1, [1; 8])?])
    })?;
    none(names(&t)?, "nothing is saved after `skip_history`");
    save(&t, &rows, &[])?;
    same(rows_of(&t, &ids)?, rows, "the next transaction saves again");
    Ok(())
}

pub(crate) fn commit_wakes_for_an_end(factory: Factory, parts: Parts) -> Outcome {
    let t = factory()?;
    let other = t.second_handle()?;
    // From another outbox, so that no put's wake-up is on its way.
    let ended = row(ids(&(t.other_outbox)()?, 1)?[0], DONE, t.at(0))?;
    let watch = t.watch();
    let mark = watch.mark();
    save(&other, &[ended], &[])?;
    same(
        watch.wait(mark, parts.wake_patience()),
        Wake::Changed,
        "a watch wakes after a commit that saved a row with an outcome",
    );
    Ok(())
}
