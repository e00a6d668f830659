//! Where the cuts fell and what they did, so that a test which reaches too little fails.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, ensure};

use crate::chain::PLANS;
use crate::checks::Kept;
use crate::disk::{Damage, Operation};
use crate::place::Place;
use crate::setting::Mode;

/// From this many cuts on, the rare kinds of damage must have happened too.
const MANY_CUTS: usize = 500;

/// Each map counts cuts.
#[derive(Default)]
pub(crate) struct Tally {
    places: BTreeMap<Place, usize>,
    operations: BTreeMap<String, usize>,
    damage: BTreeMap<Damage, usize>,
    kept: BTreeMap<Kept, usize>,
    harmful: usize,
}

impl Tally {
    pub(crate) fn cuts(&self) -> usize {
        self.places.values().sum()
    }

    pub(crate) fn count_cut(&mut self, place: Place, at: &Operation, damage: &BTreeSet<Damage>) {
        *self.places.entry(place).or_default() += 1;
        *self.operations.entry(at.to_string()).or_default() += 1;
        for kind in damage {
            *self.damage.entry(*kind).or_default() += 1;
        }
        self.harmful += usize::from(!damage.is_empty());
    }

    pub(crate) fn count_kept(&mut self, kept: Kept) {
        *self.kept.entry(kept).or_default() += 1;
    }

    pub(crate) fn check_reach(&self, mode: Mode) -> Result<()> {
        for place in PLANS.iter().flat_map(|(_, places)| *places) {
            let is_reached = self.places.contains_key(place) || !place.exists_in(mode);
            ensure!(is_reached, "no cut fell at {place:?}");
        }

        let mut damage = vec![Damage::LostWrite, Damage::TornWrite, Damage::Reordered];
        let mut kept = vec![Kept::AllThatHadReturned];
        if !mode.is_full() {
            kept.push(Kept::FewerThanHadReturned);
        }
        if self.cuts() >= MANY_CUTS {
            damage.extend([Damage::Garbage, Damage::LostCreation, Damage::LostDeletion]);
            damage.extend(mode.is_wal().then_some(Damage::LostTruncation));
            kept.push(Kept::AlsoTheOneUnderWay);
        }
        for kind in damage {
            ensure!(self.damage.contains_key(&kind), "no cut caused {kind:?}");
        }
        for kind in kept {
            ensure!(self.kept.contains_key(&kind), "no cut kept {kind:?}");
        }
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} cuts, {} with damage", self.cuts(), self.harmful)?;
        writeln!(f, "  places: {:?}", self.places)?;
        writeln!(f, "  operations: {:?}", self.operations)?;
        writeln!(f, "  damage: {:?}", self.damage)?;
        write!(f, "  commits kept: {:?}", self.kept)
    }
}
