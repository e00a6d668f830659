//! The store traits' documentation names the cases that check each method.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use conformance::__private::CASES;

const TRAITS: [&str; 13] = [
    "Transactor",
    "Store",
    "FanoutStore",
    "DeadLetterStore",
    "Steer",
    "Inspect",
    "ReadRecords",
    "RecordStore",
    "ReadGroups",
    "GroupStore",
    "ReadHistory",
    "HistoryStore",
    "Editor",
];

/// Each method of the traits, with the names after its "Checked by". A name is a case, or a topic
/// and `::*`.
fn methods() -> io::Result<Vec<(String, Vec<String>)>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../storage-core/src/store");
    let mut source = String::new();
    for file in fs::read_dir(folder)? {
        source += &fs::read_to_string(file?.path())?;
    }
    let mut methods = Vec::new();
    for name in TRAITS {
        let opens = |line: &&str| line.split([' ', ':']).take(3).eq(["pub", "trait", name]);
        let body = source.lines().skip_while(|line| !opens(line));
        let (before, mut doc) = (methods.len(), String::new());
        for line in body.take_while(|&line| line != "}").map(str::trim) {
            if let Some(text) = line.strip_prefix("///") {
                doc += text;
            } else if line.starts_with("fn ") {
                let list = doc.split_once("Checked by").map_or("", |(_, list)| list);
                let list = list.split('.').next().unwrap_or_default();
                let names = list.split('`').skip(1).step_by(2).map(str::to_owned);
                methods.push((format!("{name}: {line}"), names.collect()));
                doc.clear();
            }
        }
        assert!(methods.len() > before, "no method of {name} was found");
    }
    Ok(methods)
}

fn covers(name: &str, case: &str) -> bool {
    name == case
        || name
            .strip_suffix('*')
            .is_some_and(|topic| case.starts_with(topic))
}

#[test]
fn every_method_names_cases_that_exist() -> io::Result<()> {
    for (method, names) in methods()? {
        assert!(!names.is_empty(), "{method} names no case");
        for name in names {
            let exists = CASES.iter().any(|case| covers(&name, case.name));
            assert!(exists, "{method} names {name}, which is no case");
        }
    }
    Ok(())
}

#[test]
fn every_case_is_named_by_a_method() -> io::Result<()> {
    let names: BTreeSet<_> = methods()?
        .into_iter()
        .flat_map(|(_, names)| names)
        .collect();
    let unnamed: Vec<_> = (CASES.iter().map(|case| case.name))
        .filter(|case| !names.iter().any(|name| covers(name, case)))
        .collect();
    assert_eq!(unnamed, [""; 0]);
    Ok(())
}
