//! Each relay beside its client alone, which sends the same payloads from memory, as many at once.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::body::Bytes;
use outbox::relay::http::Webhooks;
use outbox::relay::nats::JetStream;
use outbox::relay::nats::async_nats::jetstream::{Context, message::PublishMessage};
use outbox::relay::{Message, Settings, Sink};
use outbox::worker::HandlerResult;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::receiver::Receiver;
use super::{broker, drain, endpoint, jobs, name};
use crate::site::{Engine, Site};
use crate::{median, ratio};

/// How many messages, and the bytes of each. The second is the size of a typical webhook.
const LOADS: [(usize, usize); 2] = [(100_000, 200), (30_000, 8000)];
const TURNS: usize = 5;

/// Shows what the store and the worker alone allow.
struct Discard;

impl Sink for Discard {
    const DEFAULTS: Settings = JetStream::DEFAULTS;

    async fn send(&self, _: Message) -> HandlerResult {
        Ok(())
    }
}

pub(crate) fn run(engine: Engine) -> Result<()> {
    let (runtime, receiver) = (Runtime::new()?, Receiver::new()?);
    let url = receiver.listen(Duration::ZERO)?;
    for (count, bytes) in LOADS {
        let payload = Bytes::from(vec![b'x'; bytes]);
        let filled = || {
            let mut site = Site::new(engine)?;
            site.fill(jobs(count, bytes))?;
            site.settle().map(|()| site)
        };
        let (mut rates, mut store_alone) = ([const { Vec::new() }; 4], Vec::new());
        for _ in 0..TURNS {
            store_alone.push(runtime.block_on(rate(count, drain(&filled()?.store, Discard)))?);

            let (site, before) = (filled()?, receiver.counted());
            let sink = Webhooks::to(endpoint(&url)?)?;
            rates[0].push(runtime.block_on(rate(count, drain(&site.store, sink)))?);
            drop(site);
            rates[1].push(runtime.block_on(rate(count, post(&url, &payload, count)))?);
            ensure!(
                receiver.counted() == before + 2 * count,
                "requests are missing"
            );

            let site = filled()?;
            let relayed = async |it| rate(count, drain(&site.store, JetStream::new(it))).await;
            rates[2].push(runtime.block_on(broker::with_stream(count, relayed))?);
            drop(site);
            let bare = async |it| rate(count, publish(it, &payload, count)).await;
            rates[3].push(runtime.block_on(broker::with_stream(count, bare))?);
        }
        println!(
            "{engine:?}, no sink, {bytes} bytes: {:.0} a second",
            median(store_alone)
        );
        for (sink, [own, bare]) in ["http", "nats"].iter().zip(rates.as_chunks().0) {
            println!(
                "{engine:?}, {sink}, {bytes} bytes: {:.0} a second, bare client {:.0}; ratio {:.2}",
                median(own.clone()),
                median(bare.clone()),
                ratio(own, bare),
            );
        }
    }
    Ok(())
}

async fn rate<T>(count: usize, work: impl Future<Output = Result<T>>) -> Result<f64> {
    let began = Instant::now();
    work.await?;
    Ok(count as f64 / began.elapsed().as_secs_f64())
}

/// It signs nothing.
async fn post(url: &str, payload: &Bytes, count: usize) -> Result<()> {
    let (client, url) = (
        reqwest::Client::builder().no_proxy().build()?,
        reqwest::Url::parse(url)?,
    );
    let (senders, mut tasks) = (Webhooks::DEFAULTS.concurrency, JoinSet::new());
    for first in 0..senders {
        let (client, url, payload) = (client.clone(), url.clone(), payload.clone());
        tasks.spawn(async move {
            for _ in (first..count).step_by(senders) {
                let response = client
                    .post(url.clone())
                    .body(payload.clone())
                    .send()
                    .await?;
                response.error_for_status()?.bytes().await?;
            }
            anyhow::Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect()
}

/// Each message has an id, so that the broker does the same work as for the relay.
async fn publish(context: Context, payload: &Bytes, count: usize) -> Result<()> {
    let at_once = match JetStream::DEFAULTS.sending {
        outbox::relay::Sending::Pipelined(jobs) => jobs * JetStream::DEFAULTS.concurrency,
        _ => JetStream::DEFAULTS.concurrency,
    };
    let mut unconfirmed = VecDeque::new();
    for number in 0..count {
        let message = PublishMessage::build()
            .payload(payload.clone())
            .message_id(format!("{number:036}"));
        unconfirmed.push_back(context.send_publish(name(number), message).await?);
        if unconfirmed.len() == at_once
            && let Some(oldest) = unconfirmed.pop_front()
        {
            oldest.await?;
        }
    }
    for confirmation in unconfirmed {
        confirmation.await?;
    }
    Ok(())
}
