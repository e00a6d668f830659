//! Every section runs, at a tiny size. The workloads check their own counts; nothing is timed here.

#![cfg(target_os = "linux")]

use std::process::Command;

#[test]
fn every_section_prints_its_table() {
    let output = Command::new(env!("CARGO_BIN_EXE_bench"))
        .args(["--runs", "1", "--shrink", "500", "--payloads", "Cargo.toml"])
        .output()
        .unwrap();
    let (tables, errors) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(output.status.success(), "{tables}{errors}");
    assert_eq!(tables.matches("\n### ").count(), 17, "{tables}");
    assert!(!tables.contains("NaN"), "{tables}");
}
