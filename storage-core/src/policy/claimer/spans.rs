//! Where in a line its ungrouped jobs are. No index has them apart, since jobs that use no policy
//! would pay for it.

use std::collections::BTreeMap;

use crate::backend::Place;

/// Past this many, the last two become one.
const MOST: usize = 1000;

/// Stretches of a line that do not overlap: the first place of each, and its last.
#[derive(Debug, Default)]
pub(super) struct Spans(BTreeMap<Place, Place>);

impl Spans {
    pub(super) fn add(&mut self, mut from: Place, mut through: Place) {
        while let Some((&start, &end)) = self.0.range(..=through).next_back()
            && end >= from
        {
            self.0.remove(&start);
            (from, through) = (from.min(start), through.max(end));
        }
        self.0.insert(from, through);
        if self.0.len() > MOST
            && let Some((_, end)) = self.0.pop_last()
            && let Some(last) = self.0.last_entry()
        {
            *last.into_mut() = end;
        }
    }

    /// What they have from `place` on.
    pub(super) fn from(&self, place: Place) -> impl Iterator<Item = (Place, Place)> {
        let around = self.0.range(..place).next_back();
        let spans = around.into_iter().chain(self.0.range(place..));
        let spans = spans.filter(move |&(_, &end)| end >= place);
        spans.map(move |(&start, &end)| (start.max(place), end))
    }

    pub(super) fn drop_before(&mut self, place: Place) {
        let first = self.from(place).next();
        self.0 = self.0.split_off(&place);
        self.0.extend(first);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seq: i64) -> Place {
        Place { due: 0, seq }
    }

    fn all(spans: &Spans) -> Vec<(i64, i64)> {
        Vec::from_iter(spans.from(Place::FIRST).map(|(a, b)| (a.seq, b.seq)))
    }

    #[test]
    fn overlapping_spans_merge_and_a_cut_keeps_the_rest() {
        let mut spans = Spans::default();
        for (from, through) in [(1, 2), (5, 6), (9, 9), (2, 5)] {
            spans.add(at(from), at(through));
        }
        assert_eq!(all(&spans), [(1, 6), (9, 9)]);
        spans.drop_before(at(4));
        assert_eq!(all(&spans), [(4, 6), (9, 9)]);
        spans.drop_before(at(7));
        assert_eq!(all(&spans), [(9, 9)]);
    }

    #[test]
    fn too_many_spans_still_cover_every_place() {
        let mut spans = Spans::default();
        for seq in (0..3000).map(|n| 2 * n) {
            spans.add(at(seq), at(seq));
        }
        assert_eq!(all(&spans).len(), MOST);
        assert_eq!(all(&spans).last(), Some(&(1998, 5998)));
    }
}
