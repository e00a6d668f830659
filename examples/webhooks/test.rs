examples::prints_what_happened!(
    r#"Publishing one event to 3 targets
  2 done, 2 retried, 1 dead
Replaying the dead letter for gone
  1 done, 0 retried, 0 dead
steady accepted {"order":17} at request 1
flaky accepted {"order":17} at request 3
gone accepted {"order":17} at request 2"#
);
