//! The clock, the counts, the kinds and the next due time.

use std::collections::BTreeSet;

use storage_core::backend::{RowReader, Search};
use storage_core::{JobState, Kind, Names, Result, Stats, Timestamp};

use super::query::{Bind, Row, params};
use super::rows::{Place, read_kind};
use super::{BLOCKED, LEASED, Tables};

impl Tables<'_> {
    pub(in crate::store) fn now(&mut self) -> Result<Timestamp> {
        Ok(self.set.clock.now())
    }

    pub(in crate::store) fn outbox_id(&mut self) -> Result<u64> {
        Ok(self
            .scalar(&self.sql.identity, &[])?
            .unwrap_or(0)
            .cast_unsigned())
    }

    pub(in crate::store) fn stats(&mut self) -> Result<Stats> {
        let now = self.now()?;
        let paused = self.all(&self.sql.paused, &[], |row| {
            RowReader::new().name(&row.blob())
        })?;
        let mut stats = Stats::new(now, paused);

        let read = |row: &mut Row<'_>| {
            let (kind, front) = (read_kind(row), Place::read(row));
            (
                kind,
                front,
                [row.int(), row.int(), row.int()],
                row.optional_int(),
            )
        };
        let mut next = self.scalar(&self.sql.first_lane, &[])?;
        while let Some((kind, front, [ready, not_yet, stopped], following)) =
            self.first(&self.sql.count_lane, params![next, now], read)?
        {
            let (lane, mut earliest) = (front.lane, front.ready_at);
            let (when_ready, until_then) = match lane {
                LEASED => (JobState::Available, JobState::Processing),
                BLOCKED => (JobState::Blocked, JobState::Blocked),
                _ => (JobState::Available, JobState::Scheduled),
            };
            if lane == LEASED && ready > 0 {
                let binds = params![kind.name(), kind.version(), now];
                earliest = self
                    .scalar(&self.sql.oldest_lapsed, binds)?
                    .unwrap_or(earliest);
            }
            let earliest = Timestamp::clamped(earliest);
            stats.add(&kind, when_ready, ready.cast_unsigned(), earliest);
            stats.add(
                &kind,
                until_then,
                (not_yet - stopped).cast_unsigned(),
                earliest,
            );
            stats.add_stopped(&kind, stopped.cast_unsigned());
            next = following;
        }
        for (kind, letters) in
            self.all(&self.sql.count_dead, &[], |row| (read_kind(row), row.int()))?
        {
            stats.add_dead(&kind, letters.cast_unsigned());
        }
        Ok(stats)
    }

    pub(in crate::store) fn queued_kinds(&mut self, names: &Names, _: Search) -> Result<Vec<Kind>> {
        let is_in_range = |name: &[u8]| match names.is_prefix() {
            true => name.starts_with(names.text().as_bytes()),
            false => name == names.text().as_bytes(),
        };
        let mut kinds =
            BTreeSet::from_iter(self.kinds_from(names.text(), usize::MAX, is_in_range)?);
        kinds.retain(|kind| names.matches(kind.name()));
        Ok(Vec::from_iter(kinds))
    }

    pub(in crate::store) fn few_kinds(&mut self, most: usize) -> Result<Option<Vec<Kind>>> {
        let kinds = self.kinds_from("", most.saturating_add(1), |_| true)?;
        Ok((kinds.len() <= most).then_some(kinds))
    }

    /// Up to `most` kinds, from the name `first` until one is not in range.
    fn kinds_from(
        &mut self,
        first: &str,
        most: usize,
        is_in_range: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<Kind>> {
        let read = |row: &mut Row<'_>| (row.blob(), row.int(), row.int());
        let mut next = self.first(&self.sql.first_kind, &[Bind::Text(first)], read)?;
        let mut kinds = Vec::new();
        while let Some((name, version, seq)) = next
            && kinds.len() < most
            && is_in_range(&name)
        {
            kinds.push(RowReader::new().kind(&name, version));
            next = self.first(&self.sql.next_kind, params![seq], read)?;
        }
        Ok(kinds)
    }

    pub(in crate::store) fn next_due(&mut self, kinds: &[Kind]) -> Result<Option<Timestamp>> {
        let mut fronts = Vec::new();
        for kind in kinds {
            let mut lane = LEASED;
            while let Some(front) = self.first(
                &self.sql.front,
                params![kind.name(), kind.version(), lane],
                Place::read,
            )? {
                fronts.extend((!front.is_stopped()).then_some(front.ready_at));
                lane = front.lane + 1;
            }
        }
        Ok(fronts.into_iter().min().map(Timestamp::clamped))
    }
}
