/// The first pass is sorted, since its deliveries run side by side.
const EXPECTED: &str = r#"Publishing one event to 3 targets
  flaky, attempt 1: 503 Service Unavailable
  flaky, attempt 2: 503 Service Unavailable
  flaky, attempt 3: 200 OK
  refusing, attempt 1: 403 Forbidden
  steady, attempt 1: 200 OK
  2 done, 2 retried, 1 dead
Replaying the dead letter for refusing (the receiver answered 403 Forbidden)
  refusing, attempt 1: 200 OK
  1 done, 0 retried, 0 dead
The store has 0 queued, 0 dead
  steady accepted {"order":17} (requests: 1, delivery ids: 1)
  flaky accepted {"order":17} (requests: 3, delivery ids: 1)
  refusing accepted {"order":17} (requests: 2, delivery ids: 1)"#;

#[test]
fn every_receiver_gets_the_event_once() -> anyhow::Result<()> {
    let printed = examples::printed("test::every_receiver_gets_the_event_once", super::main)?;
    let mut lines = Vec::from_iter(printed.lines());
    lines[1..6].sort_unstable();
    assert_eq!(lines.join("\n"), EXPECTED);
    Ok(())
}
