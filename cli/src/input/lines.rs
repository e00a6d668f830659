//! The non-blank lines of a text file.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use storage_core::limits::PAYLOAD_BYTES;

use super::{Source, too_long};

/// Reads lines without their endings. A byte order mark is dropped, and UTF-16 that has one becomes
/// UTF-8; all other bytes pass unchanged.
pub(crate) struct Lines<'a> {
    source: &'a Source,
    reader: Box<dyn BufRead>,
    line: Vec<u8>,
    number: u64,
}

impl<'a> Lines<'a> {
    pub(crate) fn open(source: &'a Source) -> Result<Self> {
        let decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source.open()?);
        Ok(Self {
            source,
            reader: Box::new(BufReader::with_capacity(64 << 10, decoded)),
            line: Vec::new(),
            number: 0,
        })
    }

    /// Gives up on a line at the payload limit, however long it goes on.
    pub(crate) fn read(&mut self) -> Result<Option<&[u8]>> {
        loop {
            self.line.clear();
            self.number += 1;
            let read = (&mut self.reader)
                .take((PAYLOAD_BYTES + "\r\n".len()) as u64)
                .read_until(b'\n', &mut self.line)
                .with_context(|| format!("cannot read {}", self.place()))?;
            if read == 0 {
                return Ok(None);
            }
            let has_ending = self.line.pop_if(|last| *last == b'\n').is_some();
            self.line.pop_if(|last| *last == b'\r');
            ensure!(self.line.len() <= PAYLOAD_BYTES, too_long(self.place()));
            ensure!(
                has_ending || self.number > 1 || !self.line.contains(&b'\r'),
                "{} has CR but no LF, so it is unclear where the lines end; end them with LF or CRLF",
                self.place()
            );
            if !self.line.trim_ascii().is_empty() {
                return Ok(Some(&self.line));
            }
        }
    }

    /// The number of the last line read, from 1. Blank lines count.
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    /// Names the last line read.
    pub(crate) fn place(&self) -> String {
        self.source.line(self.number)
    }
}
