//! Repeated measurements, and the tables that show them.

use std::fmt;
use std::time::Instant;

use anyhow::Result;

/// One figure from each run.
#[derive(Clone, Default)]
pub(crate) struct Sample(Vec<f64>);

impl Sample {
    pub(crate) fn push(&mut self, value: f64) {
        self.0
            .insert(self.0.partition_point(|&it| it < value), value);
    }

    /// Adds the microseconds that `work` takes.
    pub(crate) fn time<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let value = work()?;
        self.push(start.elapsed().as_secs_f64() * 1e6);
        Ok(value)
    }

    pub(crate) fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2].midpoint(self.0[self.0.len() / 2])
    }

    pub(crate) fn max(&self) -> f64 {
        self.0[self.0.len() - 1]
    }

    pub(crate) fn runs(&self) -> usize {
        self.0.len()
    }

    /// The ratio of the medians.
    pub(crate) fn over(&self, other: &Self) -> String {
        format!("{:.2}×", self.median() / other.median())
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (median, range) = (self.median(), self.max() - self.0[0]);
        match self.0.len() {
            1 => write!(f, "{} (once)", rounded(median)),
            _ if range == 0.0 => f.write_str(&rounded(median)),
            _ => write!(f, "{} ±{:.0}%", rounded(median), 50.0 * range / median),
        }
    }
}

/// About three significant digits, with thousands as `k`.
pub(crate) fn rounded(value: f64) -> String {
    match value {
        1e5.. => format!("{:.0}k", value / 1e3),
        1e4.. => format!("{:.1}k", value / 1e3),
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

/// Starts a table whose first column has labels and the rest figures.
pub(crate) fn table(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |", columns.join(" | "));
    println!("|---|{}", "--:|".repeat(columns.len() - 1));
}

pub(crate) fn row(label: &str, cells: impl IntoIterator<Item = impl ToString>) {
    let cells: Vec<_> = cells.into_iter().map(|cell| cell.to_string()).collect();
    println!("| {label} | {} |", cells.join(" | "));
}
