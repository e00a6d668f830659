//! Random settings, handlers, jobs and faults, all at once.
//!
//! No worker polls, so a wake-up that the engine forgets in some rare state shows as a hang.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use conformance::{Faults, Faulty};
use fastrand::Rng;
use storage_core::Priority;

use crate::support::*;

const KINDS: [&str; 5] = ["plain", "capped", "batch", "atomic", "async"];

/// Counts calls that are under way, and remembers the most.
#[derive(Default)]
struct Gauge {
    now: AtomicUsize,
    most: AtomicUsize,
}

impl Gauge {
    fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        self.most
            .fetch_max(self.now.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::yield_now();
        let result = call();
        self.now.fetch_sub(1, SeqCst);
        result
    }
}

/// Does as the payload says, and logs each job's last attempt.
fn obey(context: &Context, ended: &Log<JobId>) -> HandlerResult {
    let result = match (context.job().payload[0], context.attempt()) {
        (0, 1) => return Err(Failure::retry_at(millis(0), "once more")),
        (1, _) => Err(Failure::permanent("never")),
        (2, _) => Ok(std::thread::sleep(millis(3))),
        _ => Ok(()),
    };
    ended.push(context.id());
    result
}

fn job(random: &mut Rng) -> NewJob {
    let payload = vec![random.u8(..12); random.usize(1..9)];
    let job = NewJob::new(random.choice(KINDS).unwrap(), payload);
    match random.u8(..12) {
        key @ 0..3 => job.ordering_key(key.to_string()),
        3 => job.priority(Priority::High),
        4 => job.priority(Priority::Low),
        _ => job,
    }
}

struct Member {
    run: Started,
    heard: Log<String>,
    /// Each gauge, with its limit.
    gauges: [(Arc<Gauge>, usize); 2],
}

impl Member {
    fn start(store: &Faulty<MemoryStore>, random: &mut Rng, ended: &Log<JobId>) -> Self {
        let (slots, cap, heard) = (random.usize(1..6), random.usize(1..3), Log::new());
        let [all, capped] = [(); 2].map(|()| Arc::<Gauge>::default());
        let gauges = [(all.clone(), slots), (capped.clone(), cap)];
        let limits = BatchLimits::new(
            random.usize(1..9),
            random.usize(..30),
            millis(random.u64(..4)),
        );
        let single = |ended: Log<JobId>, all: Arc<Gauge>| {
            move |_, context: Context| all.during(|| obey(&context, &ended))
        };
        let [plain, inner, light] = [(); 3].map(|()| single(ended.clone(), all.clone()));
        let ended = ended.clone();
        let builder = worker(store)
            .concurrency(slots)
            .batch(random.choice([1, 2, 7, 50]).unwrap())
            .lease(random.choice([millis(10), millis(60), HOUR]).unwrap())
            .backoff(Backoff::new(millis(0), millis(0)))
            .observer(heard.clone())
            .handle("plain", plain)
            .handle(
                Route::raw("capped").concurrency(cap),
                move |payload, context| capped.during(|| inner(payload, context)),
            )
            .handle_batch("batch", limits, move |jobs| {
                let results = jobs
                    .iter()
                    .map(|(_, context)| (context.id(), obey(context, &ended)));
                Ok(all.during(|| results.collect()))
            })
            .handle_in_transaction("atomic", |_, context, tx| {
                Ok(_ = tx.put(NewJob::new("effect", context.id().to_string()))?)
            });
        #[cfg(feature = "tokio")]
        let builder = builder.handle_async("async", move |payload, context| {
            std::future::ready(light(payload, context))
        });
        #[cfg(not(feature = "tokio"))]
        let builder = builder.handle("async", light);
        Self {
            run: Started::on_runtime(builder.built()),
            heard,
            gauges,
        }
    }

    fn drain(self) {
        let tally = self.run.drain();
        assert!(
            !tally.contains("running") && !tally.contains("unsaved"),
            "{tally}"
        );
        for (gauge, limit) in self.gauges {
            assert!(gauge.most.load(SeqCst) <= limit);
        }
        let heard = self.heard.all();
        let count = |word| heard.iter().filter(|line| line.starts_with(word)).count();
        let endings = heard.len() - count("claimed") - count("error");
        assert_eq!(endings, count("claimed"), "each claim has one ending");
    }
}

fn mix(seed: u64) {
    let (mut random, (store, clock), ended) = (Rng::with_seed(seed), frozen(), Log::new());
    let faulty = Faulty::new(store.clone());
    let put = |random: &mut Rng, count| {
        let jobs = Vec::from_iter((0..count).map(|_| job(random)));
        Vec::from_iter(
            store
                .put_all(jobs)
                .unwrap()
                .iter()
                .map(|receipt| receipt.id),
        )
    };
    let mut ids = put(&mut random, 30);
    for _ in 0..random.u8(..4) {
        claim(&store, random.choice(KINDS).unwrap(), 3);
        clock.advance(HOUR);
    }
    faulty.inject(Faults::random(
        seed,
        random.choice([0.0, 0.0, 0.1]).unwrap(),
    ));

    let mut members =
        Vec::from_iter((0..random.u8(1..3)).map(|_| Member::start(&faulty, &mut random, &ended)));
    for _ in 0..20 {
        let count = random.usize(1..9);
        ids.extend(put(&mut random, count));
        std::thread::sleep(millis(random.u64(..2)));
        if random.u8(..10) == 0 {
            members.remove(0).drain();
            members.push(Member::start(&faulty, &mut random, &ended));
        }
    }
    let is_effect = |row: &storage_core::QueuedJob| row.job.kind.name().as_str() == "effect";
    eventually("every job ends", || queue(&store).iter().all(is_effect));
    members.into_iter().for_each(Member::drain);
    for row in queue(&store) {
        ended.push(text(&row.job.payload).parse().unwrap());
    }
    ids.sort();
    assert_eq!(ended.sorted(), ids);
}

#[test]
fn every_job_ends_once_and_no_limit_is_passed() {
    for seed in 0..if is_full_size() { 1000 } else { 30 } {
        println!("seed {seed}");
        mix(seed);
    }
}
