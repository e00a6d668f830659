//! `outbox fanout`

use anyhow::{Result, ensure};
use storage_core::backend::CheckedEvent;
use storage_core::{AnyStore, ErrorKind, Event, Outbox, Timestamp};

use super::flags::{self, Options};
use super::put::print_receipt;
use crate::exit::Usage;
use crate::input::{Payload, Source, Targets};
use crate::output;

/// Publish an event, which becomes one job for each of its targets
#[derive(Debug, clap::Args)]
#[command(mut_group("one_payload", |group| group.required(true)))]
#[command(
    override_usage = "outbox fanout [OPTIONS] <TOPIC> <PAYLOAD|--file <FILE>> --id <ID> --targets <FILE>"
)]
#[command(
    after_help = r#"A target's job is named fanout.<kind>.<topic>, in the group <kind>.<id> unless the
target or --group names another.

Examples:
  echo '{"kind":"webhook","id":"acme","snapshot":{"plan":"gold"}}' > targets.jsonl
  outbox fanout order.placed '{"order":17}' --id order-17 --targets targets.jsonl
  outbox work fanout.webhook.order.placed --until-empty -- cat"#
)]
pub(crate) struct Fanout {
    /// What the event is about, such as order.placed
    topic: String,

    #[command(flatten)]
    payload: Payload,

    /// The event's id; publishing it again does nothing
    #[arg(long)]
    id: String,

    /// One {"kind","id","snapshot","group"} a line, the last two optional; `-` is standard input
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    targets: Source,

    /// The group of the event, and of each delivery whose target names none
    #[arg(long)]
    group: Option<String>,

    /// When the event happened [default: now]
    #[arg(long, value_name = "TIME", value_parser = flags::time)]
    occurred_at: Option<Timestamp>,

    #[command(flatten)]
    options: Options,

    /// Print {"id","created"}
    #[arg(long)]
    json: bool,
}

impl Fanout {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        ensure!(
            !(self.payload.is_stdin() && self.targets == Source::Stdin),
            Usage("the payload and the targets cannot both be standard input; put one in a file")
        );
        let options = self.options;
        let mut event = Event::new(self.id, self.topic, self.payload.read()?)
            .version(options.schema_version)
            .priority(options.priority)
            .due(options.due());
        event = self.occurred_at.into_iter().fold(event, Event::occurred_at);
        event = options.ordering_key.iter().fold(event, Event::ordering_key);
        event = self.group.into_iter().fold(event, Event::group);
        for (name, value) in options.headers {
            event = event.header(name, value);
        }
        // A bad flag must not be blamed on a line of the targets.
        CheckedEvent::new(event.clone())?;

        let targets = Targets::read(&self.targets)?;
        if targets.is_empty() {
            output::note("note: the event has no targets, so it delivers nothing");
        }
        let receipt = store.publish(targets.add_to(&event));
        if matches!(&receipt, Err(error) if error.kind() == ErrorKind::Invalid) {
            targets.find_invalid_line(&event)?;
        }
        print_receipt(receipt?, self.json, false)
    }
}
