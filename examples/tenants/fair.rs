//! A small tenant's jobs arrive just behind a large tenant's backlog.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use outbox::prelude::*;
use outbox::worker::{Until, Worker};
use outbox::{Key, PolicyChange};

const NAME: &str = "report.build";
const LARGE: usize = 100;
const SMALL: usize = 3;

pub(crate) fn show() -> Result<()> {
    println!("A large tenant asks for {LARGE} reports, and then a small one for {SMALL}");
    run("no policy", None)?;
    run("fair", Some(PolicyChange::new(NAME).fair(true)))
}

fn run(label: &str, policy: Option<PolicyChange>) -> Result<()> {
    let store = crate::outbox_with(policy)?;
    // A job's group says whose it is.
    store.put_all((0..LARGE).map(|_| NewJob::new(NAME, "").group("large")))?;
    store.put_all((0..SMALL).map(|_| NewJob::new(NAME, "").group("small")))?;

    let (started, starts) = mpsc::channel();
    Worker::builder(store)
        .handle(NAME, move |_, context| {
            let job = context.job();
            let waited = context.claimed_at().since(job.created_at);
            started.send((job.group.clone(), waited))?;
            thread::sleep(Duration::from_millis(3));
            Ok(())
        })
        .until(Until::Empty)
        .build()?
        .run()?;

    let (mut places, mut longest) = (Vec::new(), Duration::ZERO);
    for (place, (tenant, waited)) in (1..).zip(starts.try_iter()) {
        if tenant.as_ref().map(Key::as_str) == Some("small") {
            places.push(place);
            longest = longest.max(waited);
        }
    }
    println!(
        "  {label:<16} the small one's ran in places {places:?}, and waited up to {longest:?}"
    );
    Ok(())
}
