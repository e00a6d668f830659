//! Policies.

use serde::Serialize;
use storage_core::__private::format_duration;
use storage_core::{self as core, Names, Rate};

use super::Text;

#[derive(Serialize)]
pub(crate) struct Policy<'a> {
    names: Text<&'a Names>,
    concurrency: Option<u32>,
    rate: Option<Text<Rate>>,
    burst: Option<u32>,
    #[serde(flatten)]
    each_group: GroupLimits,
    fair: Option<bool>,
    history: Option<String>,
    history_payload: Option<bool>,
    overrides: Vec<Override<'a>>,
}

#[derive(Serialize)]
struct Override<'a> {
    group: &'a str,
    #[serde(flatten)]
    limits: GroupLimits,
}

#[derive(Serialize)]
struct GroupLimits {
    group_concurrency: Option<u32>,
    group_rate: Option<Text<Rate>>,
}

impl<'a> From<&'a core::Policy> for Policy<'a> {
    fn from(policy: &'a core::Policy) -> Self {
        let overrides = policy.overrides.iter().map(|(group, &limits)| Override {
            group: group.as_str(),
            limits: limits.into(),
        });
        Self {
            names: Text(&policy.names),
            concurrency: policy.concurrency,
            rate: policy.rate.map(Text),
            burst: policy.burst,
            each_group: policy.each_group.into(),
            fair: policy.fair,
            history: policy.history.map(format_duration),
            history_payload: policy.history_payload,
            overrides: overrides.collect(),
        }
    }
}

impl From<core::GroupLimits> for GroupLimits {
    fn from(limits: core::GroupLimits) -> Self {
        Self {
            group_concurrency: limits.concurrency,
            group_rate: limits.rate.map(Text),
        }
    }
}
