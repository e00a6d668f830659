//! Telling by one `stat` that no name in a folder has changed, to save one for each of its files.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use storage_core::Result;

use crate::database::lock;

/// Longer than a tick of the clock that stamps files, within which two changes look like one.
/// For file systems whose stamps are coarser, it is also the longest that one is trusted.
const PERIOD: Duration = Duration::from_millis(20);

/// The device, the inode, and the seconds and nanoseconds of the last change.
type Stamp = (u64, u64, i64, i64);

#[derive(Clone, Copy, Debug)]
struct Checked {
    stamp: Stamp,
    first: Instant,
    last: Instant,
}

#[derive(Debug)]
pub(super) struct Folder {
    #[cfg_attr(not(unix), allow(dead_code))]
    path: PathBuf,
    checked: Mutex<Option<Checked>>,
}

impl Folder {
    pub(super) fn new(path: PathBuf) -> Self {
        let checked = Mutex::default();
        Self { path, checked }
    }

    /// Runs `check`, unless it has just passed and no name has changed since.
    pub(super) fn if_changed(&self, check: impl FnOnce() -> Result<()>) -> Result<()> {
        match self.stamp() {
            Some(stamp) => self.unless_checked(stamp, Instant::now(), check),
            None => check(),
        }
    }

    fn unless_checked(
        &self,
        stamp: Stamp,
        now: Instant,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let same = lock(&self.checked).filter(|checked| checked.stamp == stamp);
        if same.is_some_and(|it| it.first + PERIOD <= it.last && now < it.last + PERIOD) {
            return Ok(());
        }
        check()?;
        let (first, last) = (same.map_or(now, |checked| checked.first), now);
        *lock(&self.checked) = Some(Checked { stamp, first, last });
        Ok(())
    }

    #[cfg(unix)]
    fn stamp(&self) -> Option<Stamp> {
        use std::os::unix::fs::MetadataExt;
        let it = self.path.metadata().ok()?;
        Some((it.dev(), it.ino(), it.ctime(), it.ctime_nsec()))
    }

    #[cfg(not(unix))]
    fn stamp(&self) -> Option<Stamp> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_trusted_once_it_is_older_than_a_tick_and_only_briefly() {
        let (folder, start) = (Folder::new(PathBuf::new()), Instant::now());
        for (millis, changed_at, is_checked) in [
            (0, 1, true),
            (19, 1, true),
            (20, 1, true),
            (39, 1, false),
            (40, 1, true),
            (41, 1, false),
            (42, 2, true),
            (43, 2, true),
        ] {
            let (now, mut ran) = (start + Duration::from_millis(millis), false);
            let check = || {
                ran = true;
                Ok(())
            };
            folder
                .unless_checked((0, 0, changed_at, 0), now, check)
                .unwrap();
            assert_eq!(ran, is_checked, "at {millis} ms");
        }
    }

    #[cfg(unix)]
    #[test]
    fn removing_a_file_changes_the_stamp() {
        let place = tempfile::tempdir().unwrap();
        let (folder, file) = (Folder::new(place.path().into()), place.path().join("a"));
        std::fs::write(&file, "").unwrap();
        let before = folder.stamp();
        // The kernel's clock is the subject.
        std::thread::sleep(PERIOD);
        std::fs::remove_file(file).unwrap();
        assert!(before.is_some() && folder.stamp() != before);
    }
}
