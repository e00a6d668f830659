//! Near misses: texts and numbers that differ, but that a careless backend takes for the same.

use storage_core::limits::{KEY_BYTES, NAME_BYTES};
use storage_core::{Key, Kind, Name, Result};

/// Which of a family's three texts.
pub(super) type Word = usize;
pub(super) const WORDS: Word = 3;

/// Which of [`Vocabulary::kinds`].
pub(super) type KindIndex = usize;
/// The kinds that a put can have. Those of events and of deliveries come after them.
pub(super) const JOB_KINDS: KindIndex = 4;
pub(super) const KINDS: KindIndex = JOB_KINDS + 2;

#[derive(Clone, Copy, Debug)]
pub(super) struct Family {
    texts: Texts,
    versions: [u32; 2],
}

#[derive(Clone, Copy, Debug)]
enum Texts {
    These([&'static str; WORDS]),
    /// Two of the greatest length that differ in their last byte, and what they share.
    Longest,
}

const fn family(texts: [&'static str; WORDS], versions: [u32; 2]) -> Family {
    Family {
        texts: Texts::These(texts),
        versions,
    }
}

/// The first has no near miss, so a failure that needs none shrinks to it.
pub(super) const FAMILIES: [Family; 16] = [
    family(["a", "b", "c"], [1, 2]),
    // Equal under a collation that ignores case, spaces, accents or rare characters.
    family(["acme", "Acme", "ACME"], [1, (1 << 8) + 1]),
    family(["a", "a ", " a"], [(1 << 8) - 1, 1 << 8]),
    family(["\u{e9}", "e\u{301}", "\u{c9}"], [1, (1 << 16) + 1]),
    family(["🦀", "🦁", "\u{fffd}"], [(1 << 16) - 1, 1 << 16]),
    // Patterns for one another: to LIKE, then to a glob or a regular expression.
    family(["acme_eu", "acme-eu", "acme%"], [1, (1 << 31) + 1]),
    family(["a.c", "a?c", "a*c"], [(1 << 31) - 1, 1 << 31]),
    // Prefixes of one another, and equal when two fields are joined or a list is split.
    family(["a", "aa", "aaa"], [1 << 24, (1 << 24) + 1]),
    family(["a", "a:a", "a:a:a"], [u32::MAX - 1, u32::MAX]),
    family(["a", "a,a", "a,a,a"], [9, 10]),
    family(["a", "a.a", "a.a.a"], [2, 1]),
    // `a` in version 11 is `a1` in version 1, if the two are joined.
    family(["a", "a1", "a11"], [1, 11]),
    // Equal, or nothing at all, once something has parsed them.
    family(["1", "01", "1.0"], [1, 10]),
    family(["a", "\"a\"", "\\a"], [(1 << 7) - 1, 1 << 7]),
    family(["NULL", "null", "''"], [(1 << 15) - 1, 1 << 15]),
    Family {
        texts: Texts::Longest,
        versions: [1, u32::MAX],
    },
];

impl Texts {
    fn within(self, limit: usize) -> [String; WORDS] {
        match self {
            Self::These(texts) => texts.map(str::to_owned),
            Self::Longest => ["a", "b", ""].map(|end| "x".repeat(limit - 1) + end),
        }
    }
}

/// The texts of one history. Its fields share them, and must never be confused with one another.
#[derive(Clone, Debug)]
pub(super) struct Vocabulary {
    pub(super) names: Vec<Name>,
    /// For groups, ordering keys, unique keys and event ids.
    pub(super) keys: Vec<Key>,
    /// The first name has both versions, and the others one each.
    pub(super) kinds: Vec<Kind>,
}

impl Vocabulary {
    pub(super) fn new(family: Family) -> Result<Self> {
        let (names, [first, second]) = (family.texts.within(NAME_BYTES), family.versions);
        let kinds = vec![
            Kind::new(&names[0], first)?,
            Kind::new(&names[0], second)?,
            Kind::new(&names[1], first)?,
            Kind::new(&names[2], second)?,
            Kind::event(),
            Kind::new("fanout.to.e", 1)?,
        ];
        let keys = family.texts.within(KEY_BYTES);
        Ok(Self {
            names: names.iter().map(Name::new).collect::<Result<_>>()?,
            keys: keys.iter().map(Key::new).collect::<Result<_>>()?,
            kinds,
        })
    }
}

/// Payloads that do not survive being taken for text, or measured in characters.
pub(super) const PAYLOADS: [&[u8]; 8] = [
    b"",
    b"x",
    b"x\0",
    b"\0",
    "\u{e9}".as_bytes(),
    b"\xff\xfe\0",
    b"\\x78",
    b"X",
];

/// Where an 8, 16 or 32-bit integer, signed or not, ends, and where a float starts to round.
const POWERS: [u32; 7] = [8, 15, 16, 24, 31, 32, 53];

/// The numbers on both sides of each such place.
pub(super) fn large_numbers() -> Vec<u64> {
    let around = |power: u32| [(1 << power) - 1, 1 << power, (1 << power) + 1];
    POWERS.into_iter().flat_map(around).collect()
}
