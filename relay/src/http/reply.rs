//! Reading a reply, within bounds, and quoting it safely.

use std::collections::HashSet;
use std::time::{Duration, Instant, SystemTime};

use reqwest::Response;
use reqwest::header::{DATE, HeaderMap, HeaderName, RETRY_AFTER};

/// A body is read this far, so that its connection can be used again. A longer one costs that.
const MOST_READ: usize = 64 << 10;
const LONGEST_READ: Duration = Duration::from_secs(1);

const QUOTED_BYTES: usize = 512;

/// So many bytes in a row of a secret are hidden, so that a cut or an escape reveals no more.
const REVEALING_BYTES: usize = 8;

/// A shorter text is in ordinary words too, and the gaps in those would give it away.
const SHORTEST_HIDDEN: usize = 4;

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// The start of the body. The status has decided the job's outcome, so this gives up well before
/// `deadline`.
pub(super) async fn start_of(mut response: Response, deadline: Instant) -> Vec<u8> {
    let (mut start, mut read) = (Vec::new(), 0);
    let reading = async {
        while read < MOST_READ
            && let Ok(Some(chunk)) = response.chunk().await
        {
            let room = QUOTED_BYTES + REVEALING_BYTES - start.len();
            start.extend_from_slice(&chunk[..chunk.len().min(room)]);
            read += chunk.len();
        }
    };
    let left = deadline.saturating_duration_since(Instant::now());
    tokio::time::timeout(LONGEST_READ.min(left / 2), reading)
        .await
        .ok();
    start
}

/// `body` as one line of text, with `*` for whatever it repeats of `confidential`.
pub(super) fn quote(body: &[u8], confidential: &[Vec<u8>]) -> String {
    let mut shown = body.to_vec();
    for secret in confidential
        .iter()
        .filter(|secret| secret.len() >= SHORTEST_HIDDEN)
    {
        let length = secret.len().min(REVEALING_BYTES);
        let parts: HashSet<_> = secret.windows(length).collect();
        for (at, part) in body.windows(length).enumerate() {
            if parts.contains(part) {
                shown[at..at + length].fill(b'*');
            }
        }
    }
    shown.truncate(QUOTED_BYTES);
    let text = String::from_utf8_lossy(&shown).replace(char::is_control, " ");
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    let ellipsis = if body.len() > QUOTED_BYTES { "..." } else { "" };
    format!("{line}{ellipsis}")
}

/// The pause that `Retry-After` asks for, in seconds or until a date, up to an hour.
pub(super) fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name: HeaderName| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let value = text(RETRY_AFTER)?;
    let pause = if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        value.parse().map_or(LONGEST_PAUSE, Duration::from_secs)
    } else {
        // The receiver's own clock, in case ours differs.
        let now = date(DATE).unwrap_or(now);
        date(RETRY_AFTER)?.duration_since(now).ok()?
    };
    (!pause.is_zero()).then(|| pause.min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_both_forms_and_capped() {
        let now = httpdate::parse_http_date("Fri, 01 Jan 2027 12:00:00 GMT").unwrap();
        for (value, seconds) in [
            ("120", Some(120)),
            ("3601", Some(3600)),
            ("99999999999999999999999", Some(3600)),
            ("Fri, 01 Jan 2027 12:00:30 GMT", Some(30)),
            ("Friday, 01-Jan-27 12:00:30 GMT", Some(30)),
            ("Fri Jan  1 12:00:30 2027", Some(30)),
            ("Fri, 31 Dec 9999 23:59:59 GMT", Some(3600)),
            ("Fri, 01 Jan 2027 11:00:00 GMT", None),
            ("0", None),
            ("-5", None),
            ("soon", None),
            ("", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
            let pause = retry_after(&headers, now);
            assert_eq!(pause, seconds.map(Duration::from_secs), "{value}");
        }
    }

    #[test]
    fn a_secret_is_hidden_wherever_the_quote_cuts_it() {
        let secret = b"MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
        for before in QUOTED_BYTES - 40..QUOTED_BYTES {
            let mut body = [&b".".repeat(before)[..], secret].concat();
            body.truncate(QUOTED_BYTES + REVEALING_BYTES);
            let quoted = quote(&body, &[secret.to_vec()]);
            assert!(quoted.bytes().all(|it| b".*".contains(&it)), "{quoted}");
        }
    }

    #[test]
    fn a_quote_is_one_line_of_text() {
        let quoted = quote(
            b" no\r\n\x1b[2J\0way \xff pass\n",
            &[b"pass".to_vec(), b"a".to_vec()],
        );
        assert_eq!(quoted, "no [2J way \u{fffd} ****");
    }
}
