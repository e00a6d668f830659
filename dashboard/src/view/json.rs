//! JSON laid out for reading. It works on the text, since a parsed value would lose the order of
//! fields, repeated fields and the digits of long numbers.

/// A piece of text, and its CSS class if it has one.
pub(super) type Token = (&'static str, String);

/// The first `most_bytes` or so of the layout of valid `json`, and whether that is all of it.
pub(super) fn lay_out(json: &str, most_bytes: usize) -> (Vec<Token>, bool) {
    let (mut tokens, mut bytes, mut depth) = (Vec::new(), 0, 0_usize);
    let mut rest = json.trim();
    let new_line = |depth: usize| format!("\n{}", "  ".repeat(depth));
    while !rest.is_empty() && bytes < most_bytes {
        let (token, after) = rest.split_at(token_length(rest));
        rest = after.trim_start();
        let (class, text) = match token {
            "{" | "[" if rest.starts_with(['}', ']']) => {
                let (end, after) = rest.split_at(1);
                rest = after.trim_start();
                ("", format!("{token}{end}"))
            }
            "{" | "[" => {
                depth += 1;
                ("", format!("{token}{}", new_line(depth)))
            }
            "}" | "]" => {
                depth = depth.saturating_sub(1);
                ("", format!("{}{token}", new_line(depth)))
            }
            "," => ("", format!(",{}", new_line(depth))),
            ":" => ("", ": ".to_owned()),
            _ if token.len() > most_bytes => {
                tokens.push((
                    "string",
                    super::content::start_of(token, most_bytes).to_owned(),
                ));
                return (tokens, false);
            }
            _ if rest.starts_with(':') => ("field", token.to_owned()),
            _ if token.starts_with('"') => ("string", token.to_owned()),
            _ => ("literal", token.to_owned()),
        };
        bytes += text.len();
        tokens.push((class, text));
    }
    (tokens, rest.is_empty())
}

fn token_length(json: &str) -> usize {
    if !json.starts_with('"') {
        let end = json.find(|c: char| "{}[],:".contains(c) || c.is_ascii_whitespace());
        return end.map_or(json.len(), |end| end.max(1));
    }
    let mut bytes = json.bytes().enumerate().skip(1);
    while let Some((index, byte)) = bytes.next() {
        match byte {
            b'"' => return index + 1,
            b'\\' => drop(bytes.next()),
            _ => {}
        }
    }
    json.len()
}

#[cfg(test)]
mod tests {
    fn text(json: &str, most_bytes: usize) -> (String, bool) {
        let (tokens, is_whole) = super::lay_out(json, most_bytes);
        (tokens.into_iter().map(|it| it.1).collect(), is_whole)
    }

    #[test]
    fn order_digits_and_strings_are_kept() {
        let json = r#" {"z":[1,{ }], "a":"é,\"}\\","z" : 12345678901234567890123.10} "#;
        let expected = r#"{
  "z": [
    1,
    {}
  ],
  "a": "é,\"}\\",
  "z": 12345678901234567890123.10
}"#;
        assert_eq!(text(json, 1000), (expected.to_owned(), true));
    }

    #[test]
    fn neither_depth_nor_one_long_string_passes_the_limit_by_much() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        for json in [deep, format!("{:?}", "é".repeat(100_000))] {
            let (text, is_whole) = text(&json, 1000);
            assert!(!is_whole && (999..1100).contains(&text.len()), "{text}");
        }
    }
}
