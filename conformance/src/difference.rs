//! Finds the field in which two values differ, by comparing their `Debug` forms.

use std::fmt::Debug;
use std::iter::Peekable;
use std::str::Lines;

/// How many characters of a value are worth reading.
pub(crate) const READABLE: usize = 100;

/// The first place where two values differ, and what each has there.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Difference {
    /// Such as `[2].job.attempts`. It is empty if they differ as a whole.
    pub(crate) path: String,
    pub(crate) expected: String,
    pub(crate) came: String,
}

impl Difference {
    /// `None` if the two print alike.
    pub(crate) fn between(expected: &impl Debug, came: &impl Debug) -> Option<Self> {
        let (expected, came) = (Node::of(expected), Node::of(came));
        (expected != came).then(|| Self::below(String::new(), &expected, &came))
    }

    fn below(path: String, expected: &Node, came: &Node) -> Self {
        if expected.head != came.head {
            let (expected, came) = skip_shared_start(&expected.one_line(), &came.one_line());
            return Self {
                path,
                expected,
                came,
            };
        }
        let pairs = expected.children.iter().zip(&came.children);
        let index = pairs.take_while(|(ours, theirs)| ours == theirs).count();
        match (expected.children.get(index), came.children.get(index)) {
            (Some(ours), Some(theirs)) if ours.label == theirs.label => {
                Self::below(path + &expected.step_to(index), ours, theirs)
            }
            (ours, theirs) => Self {
                path: format!("{path}[{index}]"),
                expected: ours.map_or("nothing".to_owned(), Node::with_label),
                came: theirs.map_or("nothing".to_owned(), Node::with_label),
            },
        }
    }
}

/// A value as `{:#?}` prints it: one line, or a line that opens a bracket and the values inside.
#[derive(PartialEq)]
struct Node {
    /// The name of a field, or the key in a map.
    label: Option<String>,
    head: String,
    children: Vec<Node>,
}

impl Node {
    fn of(value: &impl Debug) -> Self {
        Self::read(&mut format!("{value:#?}").lines().peekable())
    }

    fn read(lines: &mut Peekable<Lines<'_>>) -> Self {
        let line = lines.next().unwrap_or_default().trim();
        let line = line.strip_suffix(',').unwrap_or(line);
        let (label, head) = match line.split_once(": ") {
            // An odd number of quotes means that the colon is inside a text.
            Some((label, head)) if label.matches('"').count() % 2 == 0 => (Some(label), head),
            _ => (None, line),
        };
        let mut children = Vec::new();
        if closing(head).is_some() {
            let is_last =
                |line: &&str| matches!(line.trim().trim_end_matches(','), ")" | "]" | "}");
            while lines.next_if(is_last).is_none() && lines.peek().is_some() {
                children.push(Self::read(lines));
            }
        }
        Self {
            label: label.map(str::to_owned),
            // An empty list is then a list that lacks its first item.
            head: if head == "[]" { "[" } else { head }.to_owned(),
            children,
        }
    }

    fn step_to(&self, index: usize) -> String {
        match &self.children[index].label {
            Some(key) if self.head == "{" => format!("[{key}]"),
            Some(field) => format!(".{field}"),
            None if self.head == "[" => format!("[{index}]"),
            None if self.children.len() > 1 => format!(".{index}"),
            None => String::new(),
        }
    }

    fn one_line(&self) -> String {
        let inside: Vec<_> = self.children.iter().map(Self::with_label).collect();
        let end = closing(&self.head).unwrap_or_default();
        format!("{}{}{end}", self.head, inside.join(", "))
    }

    fn with_label(&self) -> String {
        match &self.label {
            Some(label) => format!("{label}: {}", self.one_line()),
            None => self.one_line(),
        }
    }
}

fn closing(head: &str) -> Option<&'static str> {
    match head.chars().next_back()? {
        '(' => Some(")"),
        '[' => Some("]"),
        '{' => Some("}"),
        _ => None,
    }
}

/// Two long texts may differ only in their last byte.
fn skip_shared_start(first: &str, second: &str) -> (String, String) {
    let pairs = first.chars().zip(second.chars());
    let shared = pairs.take_while(|(ours, theirs)| ours == theirs).count();
    if shared < READABLE / 2 {
        return (first.to_owned(), second.to_owned());
    }
    let rest = |text: &str| format!("...{}", String::from_iter(text.chars().skip(shared - 10)));
    (rest(first), rest(second))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use storage_core::{Job, JobId, Key, Kind, Timestamp};

    use super::*;

    fn found(expected: impl Debug, came: impl Debug) -> [String; 3] {
        let found = Difference::between(&expected, &came).unwrap();
        [found.path, found.expected, found.came]
    }

    fn job() -> Job {
        let kind = Kind::new("a: {", 1).unwrap();
        Job::new(JobId::from_u128(1), kind, Vec::new(), Timestamp::MIN)
    }

    #[test]
    fn a_field_is_named_by_its_path() {
        let mut changed = job();
        changed.attempts = 255;
        let (expected, came) = ([job(), job()], [job(), changed]);
        assert_eq!(found(expected, came), ["[1].attempts", "0", "255"]);

        let map = |count| (0, BTreeMap::from([("k", Some(count))]));
        assert_eq!(found(map(1), map(2)), [".1[\"k\"]", "1", "2"]);
    }

    #[test]
    fn a_missing_value_is_shown_against_the_other() {
        let mut changed = job();
        changed.group = Key::new("g: [").ok();
        assert_eq!(found(job(), changed), [".group", "None", "Some(\"g: [\")"]);
        assert_eq!(found([1, 2], [1]), ["[1]", "2", "nothing"]);
        assert_eq!(found([0; 0], [(1, 2)]), ["[0]", "nothing", "(1, 2)"]);
    }

    #[test]
    fn long_texts_are_shown_where_they_differ() {
        let text = |end: &str| "x".repeat(1000) + end;
        let [_, expected, came] = found(text("a"), text("b"));
        assert_eq!([expected, came], ["...xxxxxxxxxxa\"", "...xxxxxxxxxxb\""]);
    }

    #[test]
    fn values_that_print_alike_have_no_difference() {
        assert_eq!(Difference::between(&job(), &job()), None);
    }
}
