//! Ids as text, and as the two integers that a backend may store.

use proptest::prelude::*;
use storage_core::backend::{IdParts, IdSource};
use storage_core::{DeadLetterId, DeliveryId, ErrorKind, JobId, Result};

use crate::{damaged_text, seeded, timestamp};

fn parts() -> impl Strategy<Value = IdParts> {
    (0..=i64::MAX, 0..1_i64 << 59).prop_map(|(head, nonce)| IdParts { head, nonce })
}

#[test]
fn the_parts_are_frozen() -> Result<()> {
    let id: JobId = "01b8dac5-b400-7001-8800-0000000000ff".parse()?;
    let parts = IdParts {
        head: (1_893_456_000_000 << 15) + 9,
        nonce: 255,
    };
    assert_eq!(IdParts::split(id.as_u128()), Some(parts));
    assert_eq!(parts.time().to_string(), "2030-01-01T00:00:00.000Z");
    Ok(())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn print_in_lower_case_and_parse_in_any(bits: u128) {
        let text = JobId::from_u128(bits).to_string();
        prop_assert_eq!((text.len(), text.replace('-', "")), (36, format!("{bits:032x}")));
        for text in [text.to_uppercase(), text] {
            prop_assert_eq!(text.parse::<JobId>()?.as_u128(), bits);
            prop_assert_eq!(text.parse::<DeadLetterId>()?.as_u128(), bits);
            prop_assert_eq!(text.parse::<DeliveryId>()?.as_u128(), bits);
        }
    }

    #[test]
    fn any_text_is_an_id_or_invalid(text in damaged_text(any::<u128>().prop_map(JobId::from_u128))) {
        match text.parse::<JobId>() {
            Ok(id) => prop_assert_eq!(id.to_string(), text.to_lowercase()),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Invalid),
        }
    }

    #[test]
    fn parts_round_trip_and_sort_as_their_ids(a in parts(), b in parts()) {
        prop_assert_eq!(IdParts::split(a.join()), Some(a));
        for b in [b, IdParts { head: a.head, ..b }, IdParts { head: a.head ^ 1, ..b }] {
            prop_assert_eq!(a.join().cmp(&b.join()), a.cmp(&b));
        }
    }

    #[test]
    fn only_a_uuid_v7_has_parts(parts in parts(), bit in 0..128_u32, noise: u128) {
        for bits in [parts.join() ^ (1_u128 << bit), noise] {
            let is_v7 = (bits >> 76) & 0xf == 7 && (bits >> 62) & 0b11 == 0b10;
            prop_assert_eq!(IdParts::split(bits).map(IdParts::join), is_v7.then_some(bits));
        }
    }

    #[test]
    fn any_stored_integers_make_a_uuid_v7(head: i64, nonce: i64) {
        let id = IdParts { head, nonce }.join();
        prop_assert!(IdParts::split(id).is_some());
    }

    #[test]
    fn a_source_makes_ascending_ids_of_its_time(now in timestamp()) {
        let mut source = IdSource::new(now)?;
        let ids = [(); 20].map(|()| source.make().join());
        prop_assert!(ids.is_sorted_by(|a, b| a < b));
        prop_assert!(ids.iter().all(|id| id >> 80 == now.as_millis() as u128));
    }
}
