//! The relay is killed at random, and the broker is restarted.

use std::collections::{BTreeMap, BTreeSet};

use storage_core::prelude::*;

use super::broker::{Broker, header};
use super::relay;
use crate::support::{Site, eventually, sized};

fn the_stream_has_each_job_once_with_keys_in_order(site: &Site) {
    let (jobs, kills) = sized((4000, 4), (50_000, 40));
    let broker = Broker::new(|_| ());
    let mut random = fastrand::Rng::with_seed(20);
    let job = |number: u64| {
        let job = NewJob::new(format!("order.{}", random.u8(..5)), number.to_string());
        match random.u64(..jobs / 30) {
            key if key % 4 == 0 => job,
            key => job.ordering_key(key.to_string()),
        }
    };
    let receipts = site.store().put_all((0..jobs).map(job)).unwrap();

    // With one attempt, an outage that used it would leave a dead letter.
    let flags = "order.* --until-empty --lease 1s --timeout 4s --max-attempts 1 --batch 20";
    let (mut lapsed, mut restarts) = (0, 0);
    for kill in 0..kills {
        let mut running = relay(site, flags, &broker).start();
        let mut wait_for_more = |most: u64| {
            let enough = broker.count() + random.u64(1..=most);
            eventually("more are stored", || {
                broker.count() >= enough || !running.is_alive()
            });
        };
        wait_for_more(jobs / kills / 2);
        if kill % 2 == 1 {
            broker.control(["stop KILL", "stop TERM"][restarts % 2]);
            broker.control("start");
            restarts += 1;
            wait_for_more(jobs / kills / 4);
        }
        drop(running);
        lapsed += site.stats()["processing"].as_u64().unwrap();
    }
    relay(site, flags, &broker).ok();
    site.assert_unharmed(0);

    let (messages, mut last_of_key) = (broker.messages(), BTreeMap::new());
    println!(
        "{} messages; {kills} kills left {lapsed} leases; {restarts} restarts",
        messages.len()
    );
    assert!(lapsed > 0, "no kill caught a job");
    let stored = BTreeSet::from_iter(messages.iter().map(|it| header(it, "Nats-Msg-Id")));
    assert!(stored == receipts.iter().map(|it| it.id.to_string()).collect());
    assert_eq!(messages.len() as u64, jobs);
    for message in &messages {
        let number: u64 = str::from_utf8(&message.payload).unwrap().parse().unwrap();
        let key = header(message, "Outbox-Key");
        let last = last_of_key.insert(key.clone(), number);
        assert!(
            key.is_empty() || last < Some(number),
            "{number} follows {last:?}"
        );
    }
    assert!(last_of_key.len() > 50);
}

on_every_backend!(the_stream_has_each_job_once_with_keys_in_order);
