//! Several power cuts on one disk. Each run starts on the files that the cut before it left.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use storage_core::ManualClock;

use crate::checks::Expected;
use crate::disk::{Disk, Image};
use crate::history::{History, Recorder, Stage};
use crate::place::Place::{self, *};
use crate::setting::Setting;
use crate::support::HOUR;
use crate::tally::Tally;
use crate::vfs::Recording;
use crate::workload::{self, Extra, Workload};

pub(crate) const SEED_VARIABLE: &str = "OUTBOX_POWER_CUT_SEED";

/// What a chain runs, and where each of its cuts falls. Seeds take these in turn. A cut in the
/// database file comes before each `Repair`, so that there is something to repair.
pub(crate) const PLANS: [(Extra, &[Place]); 4] = [
    (
        Extra::Nothing,
        &[
            During(Stage::Open),
            During(Stage::Put),
            DatabaseWrite,
            Repair,
            During(Stage::Work),
            Folder,
        ],
    ),
    (
        Extra::WideEvent,
        &[During(Stage::PublishPages), During(Stage::Dispatch)],
    ),
    (
        Extra::Threads,
        &[During(Stage::SharedCommit), During(Stage::Threads)],
    ),
    (
        Extra::Nothing,
        &[
            LogHeader,
            LogSync,
            During(Stage::Close),
            During(Stage::Work),
            DatabaseSync,
            Repair,
            Anywhere,
        ],
    ),
];

/// A run goes on until it has passed the place of its cut, but for no more steps than this.
const MOST_STEPS: usize = 500;

pub(crate) struct Chain {
    setting: Setting,
    seed: u64,
    random: Rng,
    clock: ManualClock,
    requests: usize,
    image: Image,
    expected: Expected,
}

impl Chain {
    pub(crate) fn new(setting: Setting, seed: u64) -> Self {
        // The store and the worker draw from the thread's generator.
        fastrand::seed(seed);
        Self {
            setting,
            seed,
            random: Rng::with_seed(seed).fork(),
            clock: ManualClock::default(),
            requests: 0,
            image: Image::default(),
            expected: Expected::default(),
        }
    }

    pub(crate) fn run(mut self, most_cuts: usize, tally: &mut Tally) -> Result<()> {
        let (setting, seed) = (self.setting, self.seed);
        let (extra, places) = PLANS[(seed % PLANS.len() as u64) as usize];
        for (number, &place) in (1..).zip(places).take(most_cuts) {
            let exists = place.exists_in(setting.mode);
            let place = if exists { place } else { Anywhere };
            self.cut(extra, place, tally).with_context(|| {
                let caveat = match extra {
                    Extra::Threads => " (it has threads, so it can take several tries)",
                    _ => "",
                };
                format!(
                    "{setting} failed at cut {number} of a chain; \
                     to repeat it, run this test with {SEED_VARIABLE}={seed}{caveat}"
                )
            })?;
        }
        Ok(())
    }

    fn cut(&mut self, extra: Extra, place: Place, tally: &mut Tally) -> Result<()> {
        let history = self.run_application(extra, place)?;
        let cut = place.choose(&history, &mut self.random);
        let cut = cut.with_context(|| format!("the run never reached {place:?}"))?;

        // A sync that the cut interrupts has made nothing safe. Any other operation may have begun.
        let operation = &history.operations[cut];
        let end = if operation.is_sync() { cut } else { cut + 1 };
        let disk = Disk::after(&self.image, &history.operations[..end]);
        let (image, damage) = disk.cut_power(&mut self.random);
        self.image = image;
        tally.count_cut(place, operation, &damage);

        // The leases of the workers that were cut off must run out.
        self.clock.advance(HOUR);
        let mode = self.setting.mode;
        let kept = (self.expected).check(mode, &history, cut, &self.image, &self.clock);
        tally.count_kept(kept.with_context(|| {
            let stage = history.stage_of(cut);
            format!("the cut was at operation {cut}, {operation}, in {stage:?}, with {damage:?}")
        })?);
        Ok(())
    }

    fn run_application(&mut self, extra: Extra, place: Place) -> Result<History> {
        let folder = self.image.write_to_new_folder()?;
        let recorder = Recorder::starting_from(&self.image);
        let recording = Recording::start(folder.path(), &recorder)?;
        let fewest_steps = self.random.usize(4..16);
        let mut workload = Workload {
            mode: self.setting.mode,
            extra,
            database: workload::database(self.setting, &recording, &recorder, &mut self.random)?,
            recorder: &recorder,
            clock: &self.clock,
            random: &mut self.random,
            requests: &mut self.requests,
        };

        // Other runs skip this, so that they append to the WAL that the cut left.
        if place == Repair {
            workload.recover()?;
        }
        let mut handles = workload.open()?;
        for step in 1..=MOST_STEPS {
            workload.step(&mut handles)?;
            let has_passed = || place.is_reached(&recorder.history());
            if step >= fewest_steps && (place == During(Stage::Close) || has_passed()) {
                break;
            }
        }
        workload.close(&handles);

        let mut history = std::mem::take(&mut *recorder.history());
        if let Some(error) = history.failure.take() {
            return Err(error.context("the state after a commit could not be read"));
        }
        let replayed = Disk::after(&self.image, &history.operations).shut_down();
        let is_complete = replayed == Image::read(folder.path())?;
        ensure!(
            is_complete,
            "the files changed in a way that the VFS missed"
        );
        Ok(history)
    }
}
