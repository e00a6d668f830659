//! The environment variables that size and seed a run.

use crate::check::Outcome;

pub(crate) struct Setting {
    name: &'static str,
    least: u64,
    pub(crate) default: u64,
}

/// How many histories the model runs.
pub(crate) const HISTORIES: Setting = Setting {
    name: "CONFORMANCE_HISTORIES",
    least: 1,
    default: 200,
};

/// How many rounds each thread of a race runs.
pub(crate) const ROUNDS: Setting = Setting {
    name: "CONFORMANCE_ROUNDS",
    least: 1,
    default: 60,
};

/// How many rows a large state has.
pub(crate) const BACKLOG: Setting = Setting {
    name: "CONFORMANCE_BACKLOG",
    least: 10,
    default: 1100,
};

/// How far attempts, lapses and pages are counted.
pub(crate) const COUNT: Setting = Setting {
    name: "CONFORMANCE_COUNT",
    least: 2,
    default: 260,
};

/// The seed of the first history, and of the choices in a race.
pub(crate) const SEED: Setting = Setting {
    name: "CONFORMANCE_SEED",
    least: 0,
    default: 0,
};

impl Setting {
    pub(crate) fn get(&self) -> Outcome<u64> {
        let Self { name, least, .. } = self;
        let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else {
            return Ok(self.default);
        };
        let number = text.to_str().and_then(|text| text.trim().parse().ok());
        number.filter(|number| number >= least).ok_or_else(|| {
            format!("{name} is {text:?}; give a whole number of {least} or more").into()
        })
    }
}
