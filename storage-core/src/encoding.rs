//! The frozen byte layout under headers, fingerprints and fan-out: big-endian integers, and byte
//! strings after their length as a `u32`.

use sha2::{Digest, Sha256};

use crate::Timestamp;

/// Somewhere to write fields: a buffer, or a hash that never needs the whole of them.
pub(crate) trait Encoder {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self;

    fn u8(&mut self, value: u8) -> &mut Self {
        self.raw(&[value])
    }

    fn u16(&mut self, value: u16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    fn u32(&mut self, value: u32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    fn i64(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    fn u64(&mut self, value: u64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    fn u128(&mut self, value: u128) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    fn time(&mut self, value: Timestamp) -> &mut Self {
        self.i64(value.as_millis())
    }

    /// The limits keep every field far below 4 GiB.
    fn bytes(&mut self, value: impl AsRef<[u8]>) -> &mut Self {
        self.u32(value.as_ref().len() as u32).raw(value.as_ref())
    }

    fn optional(&mut self, value: Option<impl AsRef<[u8]>>) -> &mut Self {
        match value {
            Some(value) => self.u8(1).bytes(value),
            None => self.u8(0),
        }
    }
}

impl Encoder for Vec<u8> {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}

impl Encoder for Sha256 {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.update(bytes);
        self
    }
}

/// Reads what an [`Encoder`] wrote. Every method gives `None` on anything else.
pub(crate) struct Decoder<'a>(pub(crate) &'a [u8]);

impl<'a> Decoder<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub(crate) fn flag(&mut self) -> Option<bool> {
        self.u8().map(|byte| byte != 0)
    }

    pub(crate) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub(crate) fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_be_bytes)
    }

    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub(crate) fn u128(&mut self) -> Option<u128> {
        self.array().map(u128::from_be_bytes)
    }

    pub(crate) fn time(&mut self) -> Option<Timestamp> {
        Timestamp::from_millis(self.i64()?).ok()
    }

    /// A byte that says whether a value follows, and then that value.
    pub(crate) fn optional<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<Option<T>> {
        match self.u8()? {
            0 => Some(None),
            _ => read(self).map(Some),
        }
    }

    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.u32()?).ok()?;
        let (head, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(head)
    }

    pub(crate) fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Checks for the tests that stand beside each private parser.
#[cfg(test)]
pub(crate) mod testing {
    use std::fmt::Debug;

    /// Bytes from their digits. Text between backquotes stands for itself, and spaces for nothing.
    pub(crate) fn literal(text: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (index, part) in text.split('`').enumerate() {
            if index % 2 == 1 {
                bytes.extend(part.as_bytes());
                continue;
            }
            let digits = String::from_iter(part.split_whitespace());
            let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
            bytes.extend((0..digits.len()).step_by(2).map(byte));
        }
        bytes
    }

    /// `valid` cut short at each place, with the largest length at each place, and with random
    /// stretches replaced; and bytes that are all random. They are the same on every run.
    pub(crate) fn damaged(valid: &[u8]) -> Vec<Vec<u8>> {
        let (mut random, mut cases) = (fastrand::Rng::with_seed(1), Vec::new());
        let spliced = |start: usize, cut: usize, patch: &[u8]| {
            let rest = valid.get(start + cut..).unwrap_or_default();
            [&valid[..start], patch, rest].concat()
        };
        for start in 0..valid.len() {
            cases.push(valid[..start].to_vec());
            cases.push(spliced(start, 4, &[0xff; 4]));
            cases.push(spliced(start, 1, &[0]));
        }
        for _ in 0..300 {
            let mut noise = vec![0; random.usize(..80)];
            random.fill(&mut noise);
            let (start, patch) = (random.usize(..valid.len()), &noise[..noise.len() % 4]);
            cases.push(spliced(start, patch.len(), patch));
            cases.push(spliced(start, random.usize(..4), patch));
            cases.push(noise);
        }
        cases
    }

    /// Checks that `value` is stored as the [`literal`] `stored`, and read from it. Whatever is read
    /// from damaged bytes must be about their size, and must itself read back.
    #[track_caller]
    pub(crate) fn check_layout<T: Debug + PartialEq>(
        value: &T,
        stored: &str,
        write: impl Fn(&T) -> Vec<u8>,
        read: impl Fn(&[u8]) -> Option<T>,
    ) {
        let stored = literal(stored);
        assert_eq!(write(value), stored);
        assert_eq!(read(&stored).as_ref(), Some(value));
        for bytes in damaged(&stored) {
            let Some(written) = read(&bytes).map(|it| write(&it)) else {
                continue;
            };
            assert!(written.len() <= bytes.len() + stored.len(), "{bytes:02x?}");
            let again = read(&written).map(|it| write(&it));
            assert_eq!(again, Some(written), "{bytes:02x?}");
        }
    }

    /// Like [`check_layout`], for a record that needs all its fields, and to which a later release
    /// may add more.
    #[track_caller]
    pub(crate) fn check_record<T: Debug + PartialEq>(
        value: &T,
        stored: &str,
        write: impl Fn(&T) -> Vec<u8>,
        read: impl Fn(&[u8]) -> Option<T>,
    ) {
        check_layout(value, stored, write, &read);
        let mut stored = literal(stored);
        for end in 0..stored.len() {
            assert_eq!(read(&stored[..end]), None, "its first {end} bytes");
        }
        stored.extend(b"a later field");
        assert_eq!(read(&stored).as_ref(), Some(value));
    }
}
