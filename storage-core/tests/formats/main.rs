//! Stored and printed forms: the frozen ones by literal values, and every parser by properties.

mod cursor;
mod fanout;
mod fingerprint;
mod headers;
mod history;
mod ids;
mod marks;
mod policies;
mod records;
mod schedules;
mod text;
mod workflows;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use storage_core::Timestamp;

/// The same cases on every run. `PROPTEST_CASES` sets how many.
fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn timestamp() -> impl Strategy<Value = Timestamp> {
    let any = (0..=Timestamp::MAX.as_millis()).prop_map(Timestamp::clamped);
    prop_oneof![8 => any, 1 => Just(Timestamp::MIN), 1 => Just(Timestamp::MAX)]
}

/// Any text, control characters included.
fn any_text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..40).prop_map(String::from_iter)
}

/// A valid form with a stretch replaced, or any bytes at all. Random bytes alone would seldom get
/// past a parser's first check.
fn damaged(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), Just(0), Just(0xff), b'0'..=b'9', Just(b'.')];
    let cut = prop_oneof![3 => 0..3_usize, 1 => Just(usize::MAX)];
    let splice = |(mut bytes, at, cut, patch): (Vec<u8>, Index, usize, Vec<u8>)| {
        let start = at.index(bytes.len() + 1);
        bytes.splice(start..start.saturating_add(cut).min(bytes.len()), patch);
        bytes
    };
    prop_oneof![
        4 => (valid, any::<Index>(), cut, vec(byte, 0..3)).prop_map(splice),
        1 => vec(any::<u8>(), 0..80),
    ]
}

fn damaged_text(valid: impl Strategy<Value = impl ToString>) -> impl Strategy<Value = String> {
    let bytes = damaged(valid.prop_map(|value| value.to_string().into_bytes()));
    let text = bytes.prop_map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    prop_oneof![4 => text, 1 => any_text()]
}
