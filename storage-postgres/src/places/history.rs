//! Which transactions were open at the last call, and how long ago each can have begun to write.

use super::report::Report;

/// The ids from `next_xid` on were given out after `time`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Mark {
    next_xid: i64,
    time: i64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct History {
    /// The open transactions, and last the first id that was yet to end. Empty before any call.
    xids: Vec<i64>,
    /// Ascending in both fields.
    marks: Vec<Mark>,
}

/// A transaction that had been open for this many milliseconds is likely to stay open.
const OLD: i64 = 1000;

impl History {
    pub(super) fn xids(&self) -> Vec<i64> {
        self.xids.clone()
    }

    /// For each of [`xids`](Self::xids), a time before it was given out; 0 if none is known.
    pub(super) fn floors(&self) -> Vec<i64> {
        let floor = |&xid| self.mark_before(xid).map_or(0, |at| self.marks[at].time);
        self.xids.iter().map(floor).collect()
    }

    /// The ids of the transactions that have been open for long, and one floor for all the others.
    pub(super) fn floor_and_old_xids(&self) -> (i64, Vec<i64>) {
        let latest = self.marks.last().map_or(0, |mark| mark.time);
        let (mut floor_of_rest, mut old_xids) = (latest, Vec::new());
        for (index, (&xid, floor)) in self.xids.iter().zip(self.floors()).enumerate() {
            if index + 1 < self.xids.len() && floor < latest - OLD {
                old_xids.push(xid);
            } else {
                floor_of_rest = floor_of_rest.min(floor);
            }
        }
        (floor_of_rest, old_xids)
    }

    fn mark_before(&self, xid: i64) -> Option<usize> {
        let later = self.marks.partition_point(|mark| mark.next_xid <= xid);
        later.checked_sub(1)
    }

    pub(super) fn after(&self, report: &Report) -> Self {
        let latest = Mark {
            next_xid: report.next_xid,
            time: report.began,
        };
        let is_earlier = |mark: &Mark| mark.next_xid < latest.next_xid && mark.time <= latest.time;
        let earlier = self.marks.iter().copied().filter(is_earlier);
        let open = report.open_xids.iter().copied();
        let mut history = Self {
            xids: open.chain([report.xmax]).collect(),
            marks: earlier.chain([latest]).collect(),
        };

        let mut is_needed =
            Vec::from_iter(history.marks.iter().map(|it| it.next_xid > report.xmax));
        for index in history
            .xids
            .iter()
            .filter_map(|&xid| history.mark_before(xid))
        {
            is_needed[index] = true;
        }
        let mut is_needed = is_needed.into_iter();
        history.marks.retain(|_| is_needed.next() == Some(true));
        history
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Transactions begin and end at random. One of them stays open throughout.
    #[test]
    fn a_floor_is_the_last_call_before_its_id_was_given_out() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut history, mut open) = (History::default(), BTreeMap::new());
        let (mut next_xid, mut xmax, mut last_call) = (10, 10, 0);
        let mut floor_of = BTreeMap::new();
        for time in 1..5000 {
            for _ in 0..random.usize(..3) {
                open.insert(next_xid, ());
                floor_of.insert(next_xid, last_call);
                next_xid += 1;
            }
            for _ in 0..random.usize(..4) {
                let ending = open.keys().copied().filter(|&xid| xid != 50);
                if let Some(xid) = random.choice(Vec::from_iter(ending)) {
                    open.remove(&xid);
                    xmax = xmax.max(xid + 1);
                }
            }
            history = history.after(&Report {
                began: time,
                xmax,
                open_xids: open.keys().copied().filter(|&xid| xid < xmax).collect(),
                next_xid,
                ..Report::default()
            });
            last_call = time;

            let floor = |xid| floor_of.get(xid).copied().unwrap_or(time);
            assert_eq!(
                history.floors(),
                Vec::from_iter(history.xids.iter().map(floor))
            );
            assert!(history.marks.len() <= open.len() + 1, "{history:?}");
        }
        assert!(history.xids.contains(&50));
    }
}
