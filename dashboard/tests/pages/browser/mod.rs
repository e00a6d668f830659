//! The pages in a real browser.

mod driver;
mod markup;
mod refresh;
mod steering;
