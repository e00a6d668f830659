//! One file's bytes, and what a power cut does to those that were not synced.
//!
//! Overwrites are "powersafe", as SQLite's unix VFS reports: a write never harms synced bytes
//! outside its own range.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{Change, Damage};

/// The unit in which a write is torn. It is the smallest that disks have.
pub(super) const SECTOR: usize = 512;

pub(super) struct Contents {
    synced: Vec<u8>,
    unsynced: Vec<Change>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Kept,
    Torn,
    Lost,
}

impl Contents {
    pub(super) fn new(synced: Vec<u8>) -> Self {
        let unsynced = Vec::new();
        Self { synced, unsynced }
    }

    pub(super) fn change(&mut self, change: Change) {
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            match change {
                Change::Truncate { size } => resize(&mut self.synced, size),
                Change::Write { offset, bytes } => {
                    let end = offset + bytes.len();
                    if end > self.synced.len() {
                        resize(&mut self.synced, end);
                    }
                    self.synced[offset..end].copy_from_slice(&bytes);
                }
            }
        }
    }

    pub(super) fn sync_and_read(&mut self) -> Vec<u8> {
        self.sync();
        self.synced.clone()
    }

    pub(super) fn cut_power(&self, random: &mut Rng, damage: &mut BTreeSet<Damage>) -> Vec<u8> {
        let fates = fates(self.unsynced.len(), random);
        let is_overtaken = |pair: &[Fate]| pair[0] != Fate::Kept && pair[1] != Fate::Lost;
        if fates.windows(2).any(is_overtaken) {
            damage.insert(Damage::Reordered);
        }
        let mut changes = Vec::from_iter(self.unsynced.iter().zip(fates));
        if changes.len() > 1 && random.u8(..4) == 0 {
            random.shuffle(&mut changes);
            damage.insert(Damage::Reordered);
        }

        let mut file = self.synced.clone();
        for (change, fate) in changes {
            match change {
                Change::Write { offset, bytes } => {
                    write(&mut file, *offset, bytes, fate, random, damage);
                }
                Change::Truncate { size } if fate == Fate::Kept => resize(&mut file, *size),
                Change::Truncate { .. } => drop(damage.insert(Damage::LostTruncation)),
            }
        }
        file
    }
}

/// Follows one of several patterns. If every change were always at even risk, a log would nearly
/// always break at its first, and recovery would never get far.
fn fates(changes: usize, random: &mut Rng) -> Vec<Fate> {
    let mut fates = vec![Fate::Kept; changes];
    if changes == 0 {
        return fates;
    }
    let one = random.usize(..changes);
    match random.u8(..8) {
        0 => {}
        1 => fates.fill(Fate::Lost),
        2 => fates[one] = Fate::Lost,
        3 => fates[one] = Fate::Torn,
        4 | 5 => {
            fates[one..].fill(Fate::Lost);
            fates[one] = Fate::Torn;
        }
        _ => fates.fill_with(|| [Fate::Kept, Fate::Torn, Fate::Lost][random.usize(..3)]),
    }
    fates
}

fn write(
    file: &mut Vec<u8>,
    offset: usize,
    bytes: &[u8],
    fate: Fate,
    random: &mut Rng,
    damage: &mut BTreeSet<Damage>,
) {
    let (old_size, end) = (file.len(), offset + bytes.len());
    let (mut kept, mut lost) = (Vec::new(), Vec::new());
    for sector in offset / SECTOR..end.div_ceil(SECTOR) {
        let range = offset.max(sector * SECTOR)..end.min((sector + 1) * SECTOR);
        if fate == Fate::Kept || fate == Fate::Torn && random.bool() {
            kept.push(range);
        } else {
            lost.push(range);
        }
    }
    if kept.is_empty() {
        damage.insert(Damage::LostWrite);
    } else if !lost.is_empty() {
        damage.insert(Damage::TornWrite);
    }

    // The new size can reach the disk without the data.
    let size = if random.bool() {
        end
    } else {
        kept.last().map_or(0, |range| range.end)
    };
    if size > old_size {
        resize(file, size);
        let is_unwritten = |at: usize| (old_size..size).contains(&at);
        let has_gap = offset > old_size || lost.iter().any(|range| is_unwritten(range.end - 1));
        if has_gap && random.bool() {
            random.fill(&mut file[old_size..]);
            damage.insert(Damage::Garbage);
        }
    }
    for range in kept {
        file[range.clone()].copy_from_slice(&bytes[range.start - offset..range.end - offset]);
    }
}

/// `Vec::resize` goes byte by byte in a debug build.
fn resize(file: &mut Vec<u8>, size: usize) {
    file.truncate(size);
    file.extend_from_slice(&vec![0; size - file.len()]);
}
