//! What the jobs of a run look like. `floor/put.c` makes the same ones.

use serde::{Deserialize, Serialize};

/// The names of the mix's kinds. A plain job has the first.
pub const KINDS: [&str; 10] = [
    "email.send",
    "invoice.issue",
    "order.ship",
    "payment.capture",
    "report.build",
    "search.index",
    "sms.send",
    "stock.reserve",
    "user.export",
    "webhook.call",
];

const GROUPS: usize = 500;
const ORDERING_KEYS: usize = 5000;

/// An array of `$function::<N>` for each index of [`KINDS`], for queues where a kind is a type.
#[macro_export]
#[rustfmt::skip]
macro_rules! for_each_kind {
    ($function:ident) => {
        [
            $function::<0>, $function::<1>, $function::<2>, $function::<3>, $function::<4>,
            $function::<5>, $function::<6>, $function::<7>, $function::<8>, $function::<9>,
        ]
    };
}

/// The jobs of a run, and the handlers that wait for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// One kind, with nothing but a payload.
    Plain,
    /// 10 kinds in irregular order, 500 groups and a `traceparent` header. In a backlog of ours or
    /// of the floor, each job is due 1 ms after the one before.
    Mix,
    /// The mix, with 5,000 ordering keys. No peer runs it.
    MixWithKeys,
    /// Plain jobs, for a worker whose other handlers get none. No peer runs it.
    OneBusyKind {
        /// How many handlers there are in all.
        handlers: usize,
    },
}

/// What a job of the mix has beside its kind and payload.
#[derive(Clone, Debug)]
pub struct Labels {
    /// Its tenant.
    pub group: String,
    /// The value of its one header.
    pub traceparent: String,
    /// Only in [`Shape::MixWithKeys`].
    pub ordering_key: Option<String>,
}

impl Shape {
    /// Whether it is the mix, with keys or without.
    pub fn is_mixed(self) -> bool {
        matches!(self, Self::Mix | Self::MixWithKeys)
    }

    /// The kinds that have jobs.
    pub fn busy_kinds(self) -> &'static [&'static str] {
        if self.is_mixed() { &KINDS } else { &KINDS[..1] }
    }

    /// Every kind that has a handler.
    pub fn handled_kinds(self) -> Vec<String> {
        let mut kinds: Vec<_> = self.busy_kinds().iter().map(|&it| it.to_owned()).collect();
        if let Self::OneBusyKind { handlers } = self {
            kinds.extend((1..handlers).map(|number| format!("idle.{number}")));
        }
        kinds
    }

    /// The kind of job `number`, as an index of [`KINDS`].
    pub fn kind(self, number: usize) -> usize {
        (number * 7 + number / 13) % self.busy_kinds().len()
    }

    /// The labels of job `number`, if it has any.
    pub fn labels(self, number: usize) -> Option<Labels> {
        let key = || format!("order-{}", number * 17 % ORDERING_KEYS);
        self.is_mixed().then(|| Labels {
            group: format!("tenant-{}", number * 31 % GROUPS),
            traceparent: format!("00-{number:032x}-{number:016x}-01"),
            ordering_key: (self == Self::MixWithKeys).then(key),
        })
    }
}

impl Labels {
    /// The group and the header, as the text of a JSON object. Neither needs escaping.
    pub fn to_json(&self) -> String {
        let (group, trace) = (&self.group, &self.traceparent);
        format!(r#"{{"group":"{group}","traceparent":"{trace}"}}"#)
    }
}
