//! Repeated measurements of one thing.

#[derive(Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add(&mut self, sample: f64) {
        self.0.push(sample);
        self.0.sort_by(f64::total_cmp);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The median, and the range that is left without the share `trim` at each end.
    pub fn summary(&self, decimals: usize, trim: f64) -> String {
        let [median, low, high] = [0.5, trim, 1.0 - trim].map(|share| self.quantile(share));
        format!("{median:.decimals$} ({low:.decimals$} to {high:.decimals$})")
    }
}
