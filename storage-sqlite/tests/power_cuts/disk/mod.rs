//! A disk that promises no more than POSIX does.
//!
//! A file's contents are safe once the file is synced. Its creation or deletion is safe once the
//! folder is synced.

mod contents;
mod image;
mod operation;
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use self::contents::Contents;
pub(crate) use self::image::Image;
pub(crate) use self::operation::{Change, File, Operation};

/// What a power cut did to something that was not synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Damage {
    LostWrite,
    TornWrite,
    /// A change reached the disk although an earlier one did not, or before it.
    Reordered,
    /// A file grew, and the new part holds bytes that nobody wrote.
    Garbage,
    LostTruncation,
    LostCreation,
    LostDeletion,
}

/// An index into [`Disk::contents`], or `None` where a name has no file.
type Entry = Option<usize>;

pub(crate) struct Disk {
    /// Of deleted files too, since they can come back.
    contents: Vec<Contents>,
    /// What each name has stood for since the folder was last synced, oldest first.
    folder: BTreeMap<File, Vec<Entry>>,
}

impl Disk {
    /// A disk that held `image`, and has since been through `operations`.
    pub(crate) fn after(image: &Image, operations: &[Operation]) -> Self {
        let mut disk = Self {
            contents: Vec::new(),
            folder: File::ALL.map(|file| (file, vec![None])).into(),
        };
        for (file, bytes) in &image.0 {
            disk.create(*file, bytes.clone());
        }
        disk.apply(&Operation::SyncFolder);
        for operation in operations {
            disk.apply(operation);
        }
        disk
    }

    fn apply(&mut self, operation: &Operation) {
        match operation {
            Operation::Create(file) => self.create(*file, Vec::new()),
            Operation::Change(file, change) => self.contents_of(*file).change(change.clone()),
            Operation::Sync(file) => self.contents_of(*file).sync(),
            Operation::Delete(file) => self.folder.entry(*file).or_default().push(None),
            Operation::SyncFolder => {
                for entries in self.folder.values_mut() {
                    entries.drain(..entries.len() - 1);
                }
            }
        }
    }

    fn create(&mut self, file: File, bytes: Vec<u8>) {
        let entry = Some(self.contents.len());
        self.folder.entry(file).or_default().push(entry);
        self.contents.push(Contents::new(bytes));
    }

    fn newest(&self, file: File) -> Entry {
        self.folder[&file].last().copied().flatten()
    }

    fn contents_of(&mut self, file: File) -> &mut Contents {
        let index = self.newest(file).expect("SQLite writes to no deleted file");
        &mut self.contents[index]
    }

    /// What is left if the power stays on until everything is written.
    pub(crate) fn shut_down(mut self) -> Image {
        let mut image = Image::default();
        for file in File::ALL {
            if let Some(index) = self.newest(file) {
                image.0.insert(file, self.contents[index].sync_and_read());
            }
        }
        image
    }

    /// What is left if the power fails now.
    pub(crate) fn cut_power(self, random: &mut Rng) -> (Image, BTreeSet<Damage>) {
        let (mut image, mut damage) = (Image::default(), BTreeSet::new());
        for (file, entries) in &self.folder {
            let kept = random.usize(..entries.len());
            damage.extend(entries[kept + 1..].iter().map(|lost| match lost {
                Some(_) => Damage::LostCreation,
                None => Damage::LostDeletion,
            }));
            if let Some(index) = entries[kept] {
                let bytes = self.contents[index].cut_power(random, &mut damage);
                image.0.insert(*file, bytes);
            }
        }
        (image, damage)
    }
}
