//! From the list of cases to one `#[test]` for each.

use std::time::Duration;

use crate::check::{Outcome, unexpected};
use crate::rig::{Factory, PATIENCE, Rig};
use crate::{Fixture, cases};

/// Defines a `#[test]` for every check of the kit, on the backend of a [`Fixture`].
///
/// The tests are in one module per topic, such as `lease::stale_holder_cannot_settle`, so give the
/// call a file or a module of its own. After the fixture come the optional parts that the backend
/// has. The tests of a part that is left out show as ignored, except that those of the last
/// three are not defined: a backend from before them still passes with `--include-ignored`.
///
/// | Part | The backend |
/// |---|---|
/// | `fanout` | returns a store from [`Store::fanout`](storage_core::Store::fanout) |
/// | `durability` | keeps an outbox after its last handle is dropped |
/// | `policies` | returns stores from [`Store::records`](storage_core::Store::records) and [`Store::groups`](storage_core::Store::groups) |
/// | `history` | has `policies`, and returns a store from [`Store::history`](storage_core::Store::history) |
/// | `editing` | has `history`, and lends an editor from [`Store::edit`](storage_core::Store::edit) |
///
/// Attributes before the fixture go on every test:
///
/// ```
/// # use storage_core::{AnyStore, BoxError, ManualClock};
/// # struct Server;
/// # impl conformance::Fixture for Server {
/// #     type Store = AnyStore;
/// #     fn create(_: ManualClock) -> Result<Self, BoxError> { Err("no server".into()) }
/// #     fn open(&self) -> Result<AnyStore, BoxError> { Err("no server".into()) }
/// # }
/// conformance::suite!(#[ignore = "needs a server"] Server, fanout, durability);
/// # fn main() {}
/// ```
///
/// | Variable | Default | Sets |
/// |---|---|---|
/// | `CONFORMANCE_HISTORIES` | 200 | how many histories the model runs |
/// | `CONFORMANCE_BACKLOG` | 1100 | how many rows a large state has |
/// | `CONFORMANCE_COUNT` | 260 | how far attempts, lapses and pages are counted |
/// | `CONFORMANCE_ROUNDS` | 60 | how many rounds each thread of a race runs |
/// | `CONFORMANCE_SEED` | 0 | the seed of the first history, and of a race's choices |
#[macro_export]
macro_rules! suite {
    ($(#[$attribute:meta])* $fixture:ty $(, $part:ident)* $(,)?) => {
        #[allow(dead_code)]
        fn run_conformance_case(name: &str) {
            $crate::__private::run::<$fixture>(name, $crate::__private::Parts::default()$(.$part())*);
        }
        $crate::__cases!([$crate::__tests] [$(#[$attribute])*] [$($part)*]);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __tests {
    ($attributes:tt $parts:tt $($topic:ident $needs:tt $cases:tt)*) => {
        $($crate::__topic!($topic $needs $parts $attributes $cases);)*
    };
}

/// Looks for the part that a topic needs among those that the backend has.
#[doc(hidden)]
#[macro_export]
macro_rules! __topic {
    ($topic:ident [] $parts:tt $attributes:tt { $($case:ident)* }) => {
        // A test may be ignored both by the caller and for a missing part.
        #[allow(unused_attributes)]
        mod $topic {
            $($crate::__topic!(@test $topic $case $attributes);)*
        }
    };
    (@test $topic:ident $case:ident [$($attribute:tt)*]) => {
        #[test]
        $($attribute)*
        fn $case() {
            super::run_conformance_case(concat!(stringify!($topic), "::", stringify!($case)));
        }
    };
    ($topic:ident [fanout] [fanout $($other:ident)*] $($rest:tt)*) => {
        $crate::__topic!($topic [] [] $($rest)*);
    };
    ($topic:ident [durability] [durability $($other:ident)*] $($rest:tt)*) => {
        $crate::__topic!($topic [] [] $($rest)*);
    };
    ($topic:ident [policies] [policies $($other:ident)*] $($rest:tt)*) => {
        $crate::__topic!($topic [] [] $($rest)*);
    };
    ($topic:ident [history] [history $($other:ident)*] $($rest:tt)*) => {
        $crate::__topic!($topic [] [] $($rest)*);
    };
    ($topic:ident [editing] [editing $($other:ident)*] $($rest:tt)*) => {
        $crate::__topic!($topic [] [] $($rest)*);
    };
    ($topic:ident $needs:tt [$first:ident $($other:ident)*] $($rest:tt)*) => {
        $crate::__topic!($topic $needs [$($other)*] $($rest)*);
    };
    ($topic:ident [fanout] [] [$($attribute:tt)*] $cases:tt) => {
        $crate::__topic!($topic [] [] [#[ignore = "the backend does not opt into fanout"] $($attribute)*] $cases);
    };
    ($topic:ident [durability] [] [$($attribute:tt)*] $cases:tt) => {
        $crate::__topic!($topic [] [] [#[ignore = "the backend does not opt into durability"] $($attribute)*] $cases);
    };
    ($topic:ident [policies] [] $attributes:tt $cases:tt) => {};
    ($topic:ident [history] [] $attributes:tt $cases:tt) => {};
    ($topic:ident [editing] [] $attributes:tt $cases:tt) => {};
}

macro_rules! table {
    ($($topic:ident $needs:tt { $($case:ident)* })*) => {
        &[$($(Case {
            name: concat!(stringify!($topic), "::", stringify!($case)),
            needs: stringify!($needs),
            run: |factory, parts| Check::run(cases::$topic::$case, factory, parts),
        },)*)*]
    };
}

/// The optional parts that a backend has.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Parts {
    pub(crate) fanout: bool,
    pub(crate) durability: bool,
    policies: bool,
    history: bool,
    editing: bool,
    wakes_within: Option<Duration>,
}

impl Parts {
    /// Adds fan-out.
    pub fn fanout(self) -> Self {
        Self {
            fanout: true,
            ..self
        }
    }

    /// Adds durability.
    pub fn durability(self) -> Self {
        Self {
            durability: true,
            ..self
        }
    }

    /// Adds policies.
    pub fn policies(self) -> Self {
        Self {
            policies: true,
            ..self
        }
    }

    /// Adds history.
    pub fn history(self) -> Self {
        Self {
            history: true,
            ..self
        }
    }

    /// Adds the editor.
    pub fn editing(self) -> Self {
        Self {
            editing: true,
            ..self
        }
    }

    /// Gives up on a wake-up after `time`, so that a test of a missing one is quick.
    pub fn wakes_within(self, time: Duration) -> Self {
        Self {
            wakes_within: Some(time),
            ..self
        }
    }

    pub(crate) fn wake_patience(self) -> Duration {
        self.wakes_within.unwrap_or(PATIENCE)
    }

    fn cover(self, needs: &str) -> bool {
        (self.fanout || !needs.contains("fanout"))
            && (self.durability || !needs.contains("durability"))
            && (self.policies || !needs.contains("policies"))
            && (self.history || !needs.contains("history"))
            && (self.editing || !needs.contains("editing"))
    }
}

/// One test of the suite.
#[derive(Debug)]
pub struct Case {
    /// Its topic and name, as `topic::name`.
    pub name: &'static str,
    needs: &'static str,
    run: fn(Factory, Parts) -> Outcome,
}

/// A case takes one fresh outbox; the model makes its own.
trait Check<Arguments> {
    fn run(self, factory: Factory, parts: Parts) -> Outcome;
}

impl<F: Fn(Rig) -> Outcome> Check<Rig> for F {
    fn run(self, factory: Factory, _: Parts) -> Outcome {
        self(factory()?)
    }
}

impl<F: Fn(Factory, Parts) -> Outcome> Check<(Factory, Parts)> for F {
    fn run(self, factory: Factory, parts: Parts) -> Outcome {
        self(factory, parts)
    }
}

/// Every test of the suite.
pub const CASES: &[Case] = crate::__cases!([table]);

/// Runs the test `name`, and panics if it fails.
pub fn run<F: Fixture>(name: &str, parts: Parts) {
    let Some(case) = CASES.iter().find(|case| case.name == name) else {
        panic!("the kit has no case {name}");
    };
    assert!(
        parts.cover(case.needs),
        "{name} needs the part {}; add it to the call of `suite!`",
        case.needs
    );
    if let Err(error) = (case.run)(Rig::create::<F>, parts) {
        match error.downcast_ref::<storage_core::Error>() {
            Some(error) => panic!("{name} failed:\n{}", unexpected(error)),
            None => panic!("{name} failed: {error}"),
        }
    }
}
