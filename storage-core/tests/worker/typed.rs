//! Jobs as serde types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Greet {
    name: String,
}

impl TypedJob for Greet {
    const NAME: &str = "greet";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct GreetAll {
    names: Vec<String>,
}

impl TypedJob for GreetAll {
    const NAME: &str = "greet";
    const VERSION: u32 = 2;
}

fn greet(name: &str) -> Greet {
    Greet { name: name.into() }
}

#[test]
fn a_typed_job_is_stored_as_json_and_stays_available_as_bytes() {
    let ((store, _), ran) = (frozen(), Log::new());
    store.write(|tx| tx.put(&greet("zoë"))).unwrap();
    assert_eq!(
        worker(&store).handle("greet", record(&ran)).run_due(),
        "1 done"
    );
    assert_eq!(ran.all(), [r#"{"name":"zoë"}"#]);
}

#[test]
fn two_versions_of_a_name_run_side_by_side() {
    let ((store, _), ran) = (frozen(), Log::new());
    let names = vec!["b".into(), "c".into()];
    store
        .put_all([greet("a").job(), GreetAll { names }.job()])
        .unwrap();
    let (old, new) = (ran.clone(), ran.clone());
    let worker = worker(&store)
        .handle(Greet::route(), move |job, _| Ok(old.push(job.name)))
        .handle(GreetAll::route(), move |job, _| {
            Ok(new.push(job.names.join("+")))
        });
    assert_eq!(worker.run_due(), "2 done");
    assert_eq!(ran.all(), ["a", "b+c"]);
}

#[test]
fn a_payload_that_does_not_decode_dies_unrun_with_any_handler() {
    fn all_done(jobs: Vec<(Greet, Context)>) -> BatchResult {
        assert!(!jobs.is_empty());
        Ok(jobs
            .iter()
            .map(|(_, context)| (context.id(), Ok(())))
            .collect())
    }
    let handlers: &[fn(Builder) -> Builder] = &[
        |w| w.handle(Greet::route(), succeed),
        |w| w.handle_in_transaction(Greet::route(), |_, _, _| Ok(())),
        |w| w.handle_batch(Greet::route(), BatchLimits::default(), all_done),
        #[cfg(feature = "tokio")]
        |w| w.handle_async(Greet::route(), async |_, _| Ok(())),
        #[cfg(feature = "tokio")]
        |w| {
            w.handle_batch_async(Greet::route(), BatchLimits::default(), async |jobs| {
                all_done(jobs)
            })
        },
    ];
    for handler in handlers {
        for (good, tally) in [(0, "1 dead"), (99, "99 done, 1 dead")] {
            let (store, _) = frozen();
            let bad = store.put(NewJob::new("greet", "{}")).unwrap().id;
            store.put_all(&vec![greet("a"); good]).unwrap();
            assert_eq!(handler(worker(&store)).run_due(), tally);
            let reason = "the payload does not decode: missing field `name` at line 1 column 2";
            assert_eq!(deaths(&store), [(bad, reason.into())]);
        }
    }
}

#[test]
fn a_value_that_json_cannot_hold_fails_its_put() {
    #[derive(Serialize, Deserialize)]
    struct Grid(BTreeMap<(u8, u8), u8>);

    impl TypedJob for Grid {
        const NAME: &str = "grid";
    }

    let error = MemoryStore::new()
        .put(&Grid([((0, 0), 1)].into()))
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(
        error
            .to_string()
            .contains("the grid job cannot be written as JSON")
    );
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Number {
    Double(f64),
    Single(f32),
    Maybe(Option<f64>),
    Pair(u8, f64),
    Named { value: f64 },
    Nested(Vec<(BTreeMap<String, Reading>,)>),
    Others(i128, u128, (), Option<u8>, char, String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Reading {
    value: f64,
}

impl TypedJob for Number {
    const NAME: &str = "number";
}

fn in_every_place(value: f64) -> [Number; 6] {
    let readings = BTreeMap::from([("a".into(), Reading { value })]);
    [
        Number::Double(value),
        Number::Single(value as f32),
        Number::Maybe(Some(value)),
        Number::Pair(1, value),
        Number::Named { value },
        Number::Nested(vec![(readings,)]),
    ]
}

#[test]
fn finite_floats_arrive_bit_for_bit() {
    let ((store, _), mut random) = (frozen(), fastrand::Rng::with_seed(1));
    let mut sent = Vec::from(in_every_place(0.011899999999999999));
    sent.extend(in_every_place(-0.0));
    sent.push(Number::Others(
        i128::MIN,
        u128::MAX,
        (),
        None,
        'é',
        "null".into(),
    ));
    for _ in 0..1000 {
        let (double, single) = (
            f64::from_bits(random.u64(..)),
            f32::from_bits(random.u32(..)),
        );
        sent.extend(double.is_finite().then_some(Number::Double(double)));
        sent.extend(single.is_finite().then_some(Number::Single(single)));
    }
    store.put_all(&sent).unwrap();
    let got = Log::new();
    let log = got.clone();
    let worker = worker(&store).handle(Number::route(), move |number, _| Ok(log.push(number)));
    worker.run_due();
    // The text tells -0.0 from 0.0, as `==` does not.
    assert_eq!(format!("{:?}", got.all()), format!("{sent:?}"));
}

#[test]
fn any_other_float_fails_its_put() {
    for value in [f64::INFINITY, f64::NEG_INFINITY, f64::NAN] {
        for number in in_every_place(value) {
            let error = MemoryStore::new().put(&number).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{number:?}");
            assert!(error.to_string().contains("is not a finite number"));
        }
    }
}

#[test]
fn a_test_can_read_what_was_put() {
    let (store, _) = frozen();
    let greetings = Vec::from_iter((0..1001).map(|n| greet(&n.to_string())));
    store.put_all(&greetings).unwrap();
    store.put(&GreetAll { names: Vec::new() }).unwrap();
    assert_eq!(Greet::queued(&store).unwrap(), greetings);

    let bad = put(&store, "greet");
    let error = Greet::queued(&store).unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("job {bad} does not decode as greet v1")
    );
}
