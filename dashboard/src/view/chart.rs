//! Bar charts of what the history has counted.

use std::time::Duration;

use askama::Template;

use super::{Placeholder, Shown, Tone, text};
use crate::http::{Link, Visit};
use crate::reading::{Activity, BUCKETS, Bucket, Span};

/// In the units of a chart's `viewBox`, in which each bucket is 10 wide.
const HEIGHT: f64 = 100.0;
/// A value that is not zero is never drawn lower than this.
const LEAST_HEIGHT: f64 = 2.0;

/// One part of a stacked bar.
struct Segment {
    tone: Tone,
    x: usize,
    y: f64,
    height: f64,
}

/// The bars of two series, the second on top of the first, and the value of the highest.
fn stack(values: &[[f64; 2]], tones: [Tone; 2]) -> (Vec<Segment>, f64) {
    let peak = values.iter().map(|[a, b]| a + b).fold(0.0, f64::max);
    let mut segments = Vec::new();
    for (index, pair) in values.iter().enumerate() {
        let mut y = HEIGHT;
        for (&value, tone) in pair.iter().zip(tones).filter(|(value, _)| **value > 0.0) {
            let height = (value / peak * (HEIGHT - LEAST_HEIGHT)).max(LEAST_HEIGHT);
            y -= height;
            segments.push(Segment {
                tone,
                x: index * 10 + 1,
                y,
                height,
            });
        }
    }
    (segments, peak)
}

struct Chart {
    title: &'static str,
    headline: String,
    legend: Vec<(Tone, &'static str)>,
    peak: String,
    segments: Vec<Segment>,
    /// The place and the tooltip of each bar.
    tips: Vec<(usize, String)>,
}

/// What one chart shows.
struct Measure {
    title: &'static str,
    series: [(Tone, &'static str); 2],
    values: fn(&Bucket) -> [f64; 2],
    describe: fn(&Bucket) -> String,
    format_peak: fn(f64) -> String,
}

const MEASURES: [Measure; 3] = [
    Measure {
        title: "Throughput",
        series: [(Tone::Good, "done"), (Tone::Plain, "")],
        values: |it| [it.done as f64, 0.0],
        describe: |it| format!("{} done", text::number(it.done)),
        format_peak: text::number,
    },
    Measure {
        title: "Failures",
        series: [(Tone::Bad, "dead"), (Tone::Warning, "retried")],
        values: |it| [it.dead as f64, it.retried as f64],
        describe: |it| {
            let [dead, retried] = [it.dead, it.retried].map(text::number);
            format!("{dead} dead, {retried} retried")
        },
        format_peak: text::number,
    },
    Measure {
        title: "Run time",
        series: [(Tone::Active, "mean"), (Tone::Plain, "longest")],
        values: |it| {
            let beyond_mean = it.longest_run.saturating_sub(it.mean_run());
            [it.mean_run().as_secs_f64(), beyond_mean.as_secs_f64()]
        },
        describe: |it| {
            let [mean, longest] = [&it.mean_run(), &it.longest_run].map(text::run_time);
            format!("{mean} mean, {longest} longest")
        },
        format_peak: |seconds| {
            text::run_time(&Duration::try_from_secs_f64(seconds).unwrap_or_default())
        },
    },
];

impl Measure {
    fn chart(&self, activity: &Activity) -> Chart {
        let values = activity.total.each_ref().map(self.values);
        let (segments, peak) = stack(&values, self.series.map(|(tone, _)| tone));
        let tip = |(index, bucket): (usize, &Bucket)| {
            let start = (activity.start).saturating_add(activity.span.bucket() * index as u32);
            let start = start.to_string();
            let clock = start.get(11..16).unwrap_or(&start);
            (
                index * 10,
                format!("{clock} UTC: {}", (self.describe)(bucket)),
            )
        };
        let buckets = activity.total.iter().enumerate();
        let filled = buckets.filter(|(index, _)| values[*index] != [0.0; 2]);
        Chart {
            title: self.title,
            headline: (self.describe)(&Bucket::sum(&activity.total)),
            legend: Vec::from_iter(self.series.into_iter().filter(|it| !it.1.is_empty())),
            peak: (self.format_peak)(peak),
            segments,
            tips: filled.map(tip).collect(),
        }
    }
}

enum Drawing {
    Charts(Vec<Chart>),
    Placeholder(Placeholder),
    NoHistory,
    TooManyNames,
}

/// Throughput, failures and run time, with a choice of span.
#[derive(Template)]
#[template(path = "parts/charts.html")]
pub(crate) struct Charts {
    span: Span,
    here: Link,
    drawing: Drawing,
}

impl Charts {
    /// `has_history` tells an outbox that was quiet from one that records nothing.
    pub(crate) fn new(
        visit: &Visit<'_>,
        span: Span,
        activity: &Shown<Option<Activity>>,
        has_history: bool,
    ) -> Self {
        let drawing = match activity.as_deref() {
            Err(placeholder) => Drawing::Placeholder(placeholder.clone()),
            Ok(None) => Drawing::TooManyNames,
            Ok(Some(activity)) if activity.by_name.is_empty() && !has_history => Drawing::NoHistory,
            Ok(Some(activity)) => Drawing::Charts(MEASURES.map(|it| it.chart(activity)).into()),
        };
        Self {
            span,
            here: visit.here(),
            drawing,
        }
    }
}

/// One name's successes and failures, small enough for a row of a table.
#[derive(Template)]
#[template(path = "parts/sparkline.html")]
pub(crate) struct Sparkline {
    segments: Vec<Segment>,
    total: Bucket,
}

impl Sparkline {
    /// Narrower bars would blur.
    const BARS: usize = 20;

    pub(crate) fn new(buckets: &[Bucket; BUCKETS]) -> Self {
        let sums = buckets.chunks(BUCKETS / Self::BARS).map(Bucket::sum);
        let values = Vec::from_iter(sums.map(|it| [it.done as f64, it.failures() as f64]));
        Self {
            segments: stack(&values, [Tone::Good, Tone::Bad]).0,
            total: Bucket::sum(buckets),
        }
    }
}
