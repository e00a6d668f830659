//! The server of `scripts/with-nats`, which one test has at a time.

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use relay::nats::async_nats::jetstream::message::StreamMessage;
use relay::nats::async_nats::jetstream::{self, stream};
use relay::nats::async_nats::{ConnectOptions, ServerAddr};
use tokio::runtime::Runtime;

const STREAM: &str = "ORDERS";

pub(super) struct Broker {
    pub(super) url: String,
    runtime: Runtime,
    _turn: MutexGuard<'static, ()>,
}

fn variable(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set; run this under scripts/with-nats"))
}

impl Broker {
    /// With one empty stream, for the subjects `order.>`.
    pub(super) fn new(change: impl FnOnce(&mut stream::Config)) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let broker = Self {
            url: variable("OUTBOX_TEST_NATS_URL"),
            runtime: Runtime::new().unwrap(),
            _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner),
        };
        broker.control("start");
        let mut config = stream::Config {
            name: STREAM.to_owned(),
            subjects: vec!["order.>".to_owned()],
            ..Default::default()
        };
        change(&mut config);
        broker.with(async |context| {
            context.delete_stream(STREAM).await.ok();
            context.create_stream(config).await.unwrap();
        });
        broker
    }

    pub(super) fn control(&self, words: &str) {
        let mut command = Command::new(variable("OUTBOX_TEST_NATS_CTL"));
        assert!(
            command.args(words.split(' ')).status().unwrap().success(),
            "{words}"
        );
    }

    /// On a new connection, which no restart has broken.
    fn with<T>(&self, work: impl AsyncFnOnce(jetstream::Context) -> T) -> T {
        let address: ServerAddr = self.url.parse().unwrap();
        let [user, password] =
            [address.username(), address.password()].map(|it| it.unwrap().to_owned());
        self.runtime.block_on(async {
            let client = ConnectOptions::with_user_and_password(user, password).connect(address);
            work(jetstream::new(client.await.unwrap())).await
        })
    }

    pub(super) fn count(&self) -> u64 {
        self.with(async |context| {
            context
                .get_stream(STREAM)
                .await
                .unwrap()
                .cached_info()
                .state
                .messages
        })
    }

    pub(super) fn purge(&self) {
        self.with(async |context| {
            context
                .get_stream(STREAM)
                .await
                .unwrap()
                .purge()
                .await
                .unwrap()
        });
    }

    /// In the stream's order.
    pub(super) fn messages(&self) -> Vec<StreamMessage> {
        self.with(async |context| {
            let (stream, mut all) = (context.get_stream(STREAM).await.unwrap(), Vec::new());
            let state = &stream.cached_info().state;
            for number in state.first_sequence.max(1)..=state.last_sequence {
                all.push(stream.get_raw_message(number).await.unwrap());
            }
            all
        })
    }
}

pub(super) fn header(message: &StreamMessage, name: &str) -> String {
    Vec::from_iter(message.headers.get_all(name).map(|value| value.as_str())).join(" | ")
}
