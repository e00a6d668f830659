//! Who goes next: threads queue at a [`Gate`], and processes for [`Turns`].

mod gate;
mod side_files;
mod turns;

pub(super) use gate::{Gate, Pass};
pub(super) use turns::{Turn, Turns};
