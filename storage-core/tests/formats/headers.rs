//! Headers as backends store them.

use proptest::collection::vec;
use proptest::prelude::*;
use storage_core::{Headers, Result, limits};

use crate::{any_text, damaged, seeded};

fn headers() -> impl Strategy<Value = Headers> {
    vec(("\\PC{1,6}", any_text()), 0..4).prop_map(|entries| {
        let mut headers = Headers::new();
        for (name, value) in entries {
            headers.insert(name, value).expect("a valid header");
        }
        headers
    })
}

#[test]
fn the_bytes_are_frozen() -> Result<()> {
    let mut headers = Headers::new();
    assert_eq!(headers.to_bytes(), b"");
    headers.insert("b", "")?;
    headers.insert("a", "é\0")?;
    assert_eq!(
        headers.to_bytes(),
        b"\0\0\0\x01a\0\0\0\x03\xc3\xa9\0\0\0\0\x01b\0\0\0\0"
    );
    Ok(())
}

#[test]
fn bytes_that_no_headers_have_are_refused() {
    let past_the_limit = [
        b"\0\0\0\x01a\0\x01\0\0".to_vec(),
        vec![b'x'; limits::HEADER_BYTES],
    ];
    for (why, bytes) in [
        ("a length past the end", &b"\xff\xff\xff\xffa"[..]),
        ("no value", b"\0\0\0\x01a"),
        ("an empty name", b"\0\0\0\0\0\0\0\0"),
        ("a control character", b"\0\0\0\x01\n\0\0\0\0"),
        ("not UTF-8", b"\0\0\0\x01a\0\0\0\x01\xff"),
        (
            "a name twice",
            b"\0\0\0\x01a\0\0\0\x01x\0\0\0\x01a\0\0\0\x01y",
        ),
        ("out of order", b"\0\0\0\x01b\0\0\0\0\0\0\0\x01a\0\0\0\0"),
        ("past the limit", &past_the_limit.concat()),
    ] {
        assert_eq!(Headers::from_bytes(bytes), None, "{why}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn round_trip(headers in headers()) {
        prop_assert_eq!(Headers::from_bytes(&headers.to_bytes()), Some(headers));
    }

    #[test]
    fn any_bytes_are_the_one_form_of_headers_or_refused(
        bytes in damaged(headers().prop_map(|headers| headers.to_bytes())),
    ) {
        if let Some(headers) = Headers::from_bytes(&bytes) {
            prop_assert_eq!(headers.to_bytes(), bytes);
        }
    }
}
