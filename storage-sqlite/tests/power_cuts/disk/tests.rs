//! The disk must harm all that it may, and nothing else.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::contents::SECTOR;
use super::{Change, Disk, File, Image, Operation};

const FILE: File = File::Journal;

fn write(offset: usize, bytes: &[u8]) -> Operation {
    let bytes = bytes.into();
    Operation::Change(FILE, Change::Write { offset, bytes })
}

/// All that many power cuts leave of a file that held `before`. `None` is no file.
fn outcomes(before: Option<&[u8]>, operations: &[Operation]) -> BTreeSet<Option<Vec<u8>>> {
    let image = Image(before.iter().map(|bytes| (FILE, bytes.to_vec())).collect());
    let outcome = |seed| {
        let (mut left, _) = Disk::after(&image, operations).cut_power(&mut Rng::with_seed(seed));
        left.0.remove(&FILE)
    };
    (0..500).map(outcome).collect()
}

fn files<const N: usize>(contents: [Option<&str>; N]) -> BTreeSet<Option<Vec<u8>>> {
    contents.map(|text| text.map(Vec::from)).into()
}

#[test]
fn writes_are_lost_in_any_combination_until_a_sync() {
    let mut operations = vec![write(0, b"a"), write(2, b"b")];
    let any = files(["...", "a..", "..b", "a.b"].map(Some));
    assert_eq!(outcomes(Some(b"..."), &operations), any);
    operations.push(Operation::Sync(FILE));
    assert_eq!(outcomes(Some(b"..."), &operations), files([Some("a.b")]));
}

#[test]
fn a_write_tears_between_sectors_and_spares_its_neighbours() {
    let padding = ".".repeat(SECTOR - 2);
    let around = |middle| Some(format!("{padding}{middle}{padding}").into_bytes());
    let left = outcomes(around("....").as_deref(), &[write(SECTOR - 2, b"abcd")]);
    assert_eq!(left, ["....", "ab..", "..cd", "abcd"].map(around).into());
}

#[test]
fn a_file_can_grow_by_zeros_or_garbage() {
    let left = outcomes(Some(b"old"), &[write(3, b"new")]);
    let plain = files(["old", "oldnew", "old\0\0\0"].map(Some));
    assert!(left.is_superset(&plain) && left.len() > plain.len());
    assert!(left.iter().flatten().all(|file| file.starts_with(b"old")));
}

#[test]
fn a_truncation_can_be_lost() {
    let truncate = Operation::Change(FILE, Change::Truncate { size: 1 });
    let left = outcomes(Some(b"abc"), &[truncate]);
    assert_eq!(left, files([Some("a"), Some("abc")]));
}

#[test]
fn a_name_is_safe_only_once_the_folder_is_synced() {
    let mut operations = vec![
        Operation::Delete(FILE),
        Operation::Create(FILE),
        write(0, b"new"),
        Operation::Sync(FILE),
    ];
    let any = files([Some("old"), None, Some("new")]);
    assert_eq!(outcomes(Some(b"old"), &operations), any);
    operations.push(Operation::SyncFolder);
    assert_eq!(outcomes(Some(b"old"), &operations), files([Some("new")]));
}
