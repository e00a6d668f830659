//! A database's files at rest.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

use super::File;

#[derive(Default, PartialEq, Eq)]
pub(crate) struct Image(pub(crate) BTreeMap<File, Vec<u8>>);

impl Image {
    /// No connection may have the files open.
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let mut image = Self::default();
        for file in File::ALL {
            let path = folder.join(file.name());
            if path.try_exists()? {
                image.0.insert(file, fs::read(path)?);
            }
        }
        Ok(image)
    }

    pub(crate) fn write_to_new_folder(&self) -> Result<TempDir> {
        let folder = tempfile::tempdir()?;
        for (file, bytes) in &self.0 {
            fs::write(folder.path().join(file.name()), bytes)?;
        }
        Ok(folder)
    }
}
