//! `outbox policy`

use std::num::IntErrorKind;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use storage_core::__private::format_duration;
use storage_core::__private::parse_duration;
use storage_core::{AnyStore, Key, Names, Outbox, PolicyChange, Rate};

use crate::exit::Usage;
use crate::output::table::Table;
use crate::output::{Output, json, say, text};

/// Limit how many jobs run and how fast, let groups take turns, and keep a history
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "\
Examples:
  outbox policy set 'email.*' --rate 10/1s
  outbox policy list
  outbox policy clear 'email.*'")]
pub(crate) enum Policy {
    Set(Set),
    List(List),
    Clear(Clear),
}

impl Policy {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        match self {
            Self::Set(command) => command.run(store),
            Self::List(command) => command.run(store),
            Self::Clear(command) => command.run(store),
        }
    }
}

/// Change the settings that are given, and keep the others
#[derive(Debug, clap::Args)]
#[command(after_help = "\
`off` in place of a number, a rate or an age unsets it.

Examples:
  outbox policy set 'email.*' --rate 10/1s --burst 5
  outbox policy set report.build --fair --group-concurrency 3
  outbox policy set report.build --group acme --group-concurrency 10
  outbox policy set '*' --history 7d
  outbox policy set 'email.*' --rate off")]
pub(crate) struct Set {
    /// A name, or a prefix followed by `*`, whose names then share the limits
    names: Names,

    /// Run at most this many jobs at once
    #[arg(long, value_name = "N", value_parser = count, allow_negative_numbers = true)]
    concurrency: Option<OrOff<u32>>,

    /// Start at most this many jobs in a period, such as 10/1s or 600/1h
    #[arg(long, value_parser = rate, allow_hyphen_values = true)]
    rate: Option<OrOff<Rate>>,

    /// How many starts each rate allows at once after a quiet time; 1 unless it is set
    #[arg(long, value_name = "N", value_parser = count, allow_negative_numbers = true)]
    burst: Option<OrOff<u32>>,

    /// Like --concurrency, in each group
    #[arg(long, value_name = "N", value_parser = count, allow_negative_numbers = true)]
    group_concurrency: Option<OrOff<u32>>,

    /// Like --rate, in each group
    #[arg(long, value_name = "RATE", value_parser = rate, allow_hyphen_values = true)]
    group_rate: Option<OrOff<Rate>>,

    /// Set --group-concurrency and --group-rate for this group alone
    #[arg(long)]
    group: Option<Key>,

    /// Let the groups that have due jobs take turns
    #[arg(long)]
    fair: bool,

    /// Take jobs oldest first, even if a shorter prefix is fair
    #[arg(long, conflicts_with = "fair")]
    no_fair: bool,

    /// Record each job's attempts, end and result, and keep that this long, such as 7d
    #[arg(long, value_name = "AGE", value_parser = age, allow_hyphen_values = true)]
    history: Option<OrOff<Duration>>,

    /// Keep each job's payload in the history too
    #[arg(long)]
    history_payload: bool,

    /// Keep no payloads, even if a shorter prefix does
    #[arg(long, conflicts_with = "history_payload")]
    no_history_payload: bool,
}

impl Set {
    fn run(self, store: &AnyStore) -> Result<()> {
        let names = &self.names;
        say(if store.set_policy(self.change()?)? {
            format!("changed the policy of {names}")
        } else {
            format!("the policy of {names} was so already")
        })
    }

    fn change(&self) -> Result<PolicyChange> {
        let fair = (self.fair || self.no_fair).then_some(self.fair);
        let payload =
            (self.history_payload || self.no_history_payload).then_some(self.history_payload);
        let has_group_limit = self.group_concurrency.is_some() || self.group_rate.is_some();
        let has_limit = self.concurrency.or(self.burst).is_some() || self.rate.is_some();
        ensure!(
            has_group_limit || self.group.is_none(),
            Usage("--group has no group limit to set; add --group-concurrency or --group-rate")
        );
        ensure!(
            has_group_limit || has_limit || fair.or(payload).is_some() || self.history.is_some(),
            Usage("there is nothing to set; add a flag such as --concurrency, --rate or --history")
        );

        let mut it = PolicyChange::new(&self.names);
        it = (self.concurrency.into_iter()).fold(it, PolicyChange::concurrency);
        it = self.rate.into_iter().fold(it, PolicyChange::rate);
        it = self.burst.into_iter().fold(it, PolicyChange::burst);
        it = (self.group_concurrency.into_iter()).fold(it, PolicyChange::group_concurrency);
        it = (self.group_rate.into_iter()).fold(it, PolicyChange::group_rate);
        it = (self.group.iter().map(Key::as_str)).fold(it, PolicyChange::group);
        it = self.history.into_iter().fold(it, PolicyChange::history);
        it = payload.into_iter().fold(it, PolicyChange::history_payload);
        Ok(fair.into_iter().fold(it, PolicyChange::fair))
    }
}

/// A flag's value, or `None` for `off`. Spelt out as an `Option`, clap would make the value optional.
type OrOff<T> = Option<T>;

fn count(text: &str) -> Result<OrOff<u32>> {
    if text == "off" {
        return Ok(None);
    }
    match text.parse::<u32>() {
        Ok(0) => bail!("give 1 or more, or `off` to unset it; `outbox pause` stops a name"),
        Ok(count) => Ok(Some(count)),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => {
            bail!("give at most {}, or `off` to unset it", u32::MAX)
        }
        Err(_) => bail!("give a whole number, 1 or more, or `off` to unset it"),
    }
}

fn rate(text: &str) -> storage_core::Result<OrOff<Rate>> {
    (text != "off").then(|| text.parse()).transpose()
}

fn age(text: &str) -> Result<OrOff<Duration>> {
    if text == "off" {
        return Ok(None);
    }
    match parse_duration(text) {
        Ok(age) if age >= Duration::from_millis(1) => Ok(Some(age)),
        _ => bail!("give an age of 1ms or more, such as 7d or 12h, or `off` to keep no history"),
    }
}

/// List the policies, each with its overrides for single groups
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  outbox policy list\n  outbox policy list --json")]
pub(crate) struct List {
    /// Print one JSON object for each policy
    #[arg(long)]
    json: bool,
}

impl List {
    fn run(self, store: &AnyStore) -> Result<()> {
        let policies = store.policies()?;
        Output::with(|out| {
            if !self.json {
                return print_table(out, &policies);
            }
            (policies.iter()).try_for_each(|policy| out.json(&json::Policy::from(policy)))
        })
    }
}

fn print_table(out: &mut Output, policies: &[storage_core::Policy]) -> Result<()> {
    let mut table = Table::new();
    table.row([
        "NAMES",
        "CONCURRENCY",
        "RATE",
        "BURST",
        "FAIR",
        "GROUP",
        "GROUP CONCURRENCY",
        "GROUP RATE",
        "HISTORY",
        "PAYLOADS",
    ])?;
    for policy in policies {
        let names = policy.names.to_string();
        table.row([
            &names,
            &text::or_dash(policy.concurrency),
            &text::or_dash(policy.rate),
            &text::or_dash(policy.burst),
            &text::or_dash(policy.fair.map(yes_or_no)),
            "(each)",
            &text::or_dash(policy.each_group.concurrency),
            &text::or_dash(policy.each_group.rate),
            &text::or_dash(policy.history.map(format_duration)),
            &text::or_dash(policy.history_payload.map(yes_or_no)),
        ])?;
        for (group, own) in &policy.overrides {
            let (concurrency, rate) = (text::or_dash(own.concurrency), text::or_dash(own.rate));
            table.row([
                &names,
                "",
                "",
                "",
                "",
                group.as_str(),
                &concurrency,
                &rate,
                "",
                "",
            ])?;
        }
    }
    table.print(out)
}

fn yes_or_no(choice: bool) -> &'static str {
    if choice { "yes" } else { "no" }
}

/// Remove a policy, with its overrides
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  outbox policy clear 'email.*'")]
pub(crate) struct Clear {
    /// As it was set; clearing a prefix leaves the policies of longer names
    names: Names,
}

impl Clear {
    fn run(self, store: &AnyStore) -> Result<()> {
        let Self { names } = self;
        say(if store.clear_policy(&names)? {
            format!("cleared the policy of {names}")
        } else {
            format!("{names} had no policy of its own")
        })
    }
}
