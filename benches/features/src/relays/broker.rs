//! The server of `scripts/with-nats`.

use anyhow::{Context as _, Result, ensure};
use outbox::relay::nats::async_nats::jetstream::{self, Context, stream};
use outbox::relay::nats::async_nats::{ConnectOptions, ServerAddr};

const STREAM: &str = "ORDERS";

pub(super) async fn connect() -> Result<Context> {
    let url = std::env::var("OUTBOX_TEST_NATS_URL")
        .context("OUTBOX_TEST_NATS_URL is not set; run this under scripts/with-nats")?;
    let address: ServerAddr = url.parse()?;
    let [user, password] =
        [address.username(), address.password()].map(|it| it.unwrap_or_default().to_owned());
    let options = ConnectOptions::with_user_and_password(user, password);
    Ok(jetstream::new(options.connect(address).await?))
}

/// Runs `work` beside a new stream on disk, in which it must leave `count` messages.
pub(super) async fn with_stream<T>(
    count: usize,
    work: impl AsyncFnOnce(Context) -> Result<T>,
) -> Result<T> {
    let context = connect().await?;
    let config = stream::Config {
        name: STREAM.to_owned(),
        subjects: vec!["order.>".to_owned()],
        ..Default::default()
    };
    let mut stream = context.create_stream(config).await?;
    let value = work(context.clone()).await?;
    let stored = stream.info().await?.state.messages;
    ensure!(
        stored == count as u64,
        "the stream has {stored} of {count} messages"
    );
    context.delete_stream(STREAM).await?;
    Ok(value)
}
