/// The first `N` numbers after the label, in the line of `section` that has that label.
fn figures<const N: usize>(section: &str, label: &str) -> [usize; N] {
    let mut lines = section.lines().map(str::trim_start);
    let line = lines.find_map(|line| line.strip_prefix(label)).unwrap();
    let words = line.split(|c: char| !c.is_ascii_digit());
    let mut numbers = words.filter_map(|word| word.parse().ok());
    [(); N].map(|()| numbers.next().unwrap())
}

#[test]
fn each_policy_cures_its_trouble() -> anyhow::Result<()> {
    let printed = examples::printed("test::each_policy_cures_its_trouble", super::main)?;
    println!("{printed}");
    let [reports, webhooks, emails] = Vec::from_iter(printed.split("\n\n"))[..] else {
        anyhow::bail!("there are not three sections");
    };

    assert_eq!(figures(reports, "no policy"), [101, 102, 103]);
    // Either tenant may have the first turn.
    assert!(matches!(figures(reports, "fair"), [1, 3, 5] | [2, 4, 6]));

    assert!(matches!(figures(webhooks, "no policy"), [4..=12, _]));
    assert!(matches!(figures(webhooks, "a cap of 3"), [1..=3, 4..=12]));

    assert!(matches!(figures(emails, "a 429 defers"), [35, (1..)]));
    // Only the requests that start before the pause is saved: about one for each of the 3 slots.
    assert!(matches!(figures(emails, "a 429 pauses"), [35, 1..=6]));
    assert_eq!(figures(emails, "a rate of 15/1s"), [35, 0]);
    Ok(())
}
