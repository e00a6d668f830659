//! A payload, a result or a snapshot: as JSON, as text or as bytes, cut to size.

use askama::Template;
use serde::de::IgnoredAny;

use super::json::{self, Token};
use super::{Payload, text};
use crate::http::Link;

const MOST_TEXT_BYTES: usize = 32 << 10;
const MOST_RAW_BYTES: usize = 2 << 10;

#[derive(Debug, Template)]
#[template(path = "parts/content.html")]
pub(crate) struct Content {
    title: &'static str,
    body: Result<Body, &'static str>,
    download: Option<Link>,
}

#[derive(Debug)]
struct Body {
    format: &'static str,
    size: usize,
    tokens: Vec<Token>,
    is_whole: bool,
}

impl Content {
    pub(crate) fn new(title: &'static str, payload: Payload<'_>, download: Option<Link>) -> Self {
        let body = match payload {
            Payload::Bytes(bytes) if bytes.is_empty() => Err("It is empty."),
            Payload::Bytes(bytes) => Ok(Body::new(&bytes)),
            Payload::Withheld(reason) => Err(reason),
        };
        Self {
            title,
            body,
            download,
        }
    }
}

impl Body {
    fn new(bytes: &[u8]) -> Self {
        let is_binary = |c: char| c.is_control() && !c.is_ascii_whitespace();
        let (format, (tokens, is_whole)) = match str::from_utf8(bytes) {
            Ok(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
                ("JSON", json::lay_out(text, MOST_TEXT_BYTES))
            }
            Ok(text) if !text.contains(is_binary) => {
                let start = start_of(text, MOST_TEXT_BYTES);
                ("text", (vec![("", start.to_owned())], start == text))
            }
            _ => {
                let start = &bytes[..bytes.len().min(MOST_RAW_BYTES)];
                let layout = pretty_hex::HexConfig {
                    title: false,
                    ..Default::default()
                };
                let dump = pretty_hex::config_hex(&start, layout);
                ("bytes", (vec![("", dump)], start == bytes))
            }
        };
        Self {
            format,
            size: bytes.len(),
            tokens,
            is_whole,
        }
    }
}

pub(super) fn start_of(text: &str, most_bytes: usize) -> &str {
    let start = &text.as_bytes()[..text.len().min(most_bytes)];
    start.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}
