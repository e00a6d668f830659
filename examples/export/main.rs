//! An export in 200 parts, and then a zip of them all. One part dies, and a replay resumes the rest.
//!
//! Run it with `cargo run --example export`. It works in a temporary folder.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use outbox::prelude::*;
use outbox::worker::{Context, Failure, HandlerResult, Worker};
use outbox::{DeadFilter, Paging, PolicyChange, SqliteStore, Step, Workflow, WorkflowStatus};
use serde::{Deserialize, Serialize};

const ID: &str = "export-17";
const PARTS: u32 = 200;
const ROWS: u64 = 50;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct WritePart {
    number: u32,
}

impl TypedJob for WritePart {
    const NAME: &str = "export.part";
}

#[derive(Serialize, Deserialize)]
struct Zip {
    name: String,
}

impl TypedJob for Zip {
    const NAME: &str = "export.zip";
}

/// The result of the whole export.
#[derive(Serialize, Deserialize)]
struct Archive {
    name: String,
    parts: usize,
    rows: usize,
}

/// Writes one file, and leaves its path as the result.
fn write_part(folder: &Path, part: &WritePart, context: &Context) -> HandlerResult {
    let mut text = String::new();
    for row in 1..=ROWS {
        text += &format!("{},{row}\n", part.number);
        context.set_progress(row, ROWS, "writing rows");
    }
    let path = folder.join(format!("part-{}.csv", part.number));
    if path.is_dir() {
        return Err(Failure::permanent("a folder is in the way of its file"));
    }
    std::fs::write(&path, text)?;
    context.set_result_json(&path);
    Ok(())
}

/// Joins the files that the parts have named, a page of results at a time.
fn zip(store: &SqliteStore, folder: &Path, zip: Zip, context: &Context) -> HandlerResult {
    let member = context
        .job()
        .member()
        .ok_or("a zip belongs to a workflow")?;
    let (mut text, mut parts) = (String::new(), 0);
    let mut paging = Some(Paging::limit(64));
    while let Some(next) = paging {
        let page = store.step_results(member.workflow, "parts", next)?;
        for part in &page.rows {
            text += &std::fs::read_to_string(part.result_as::<PathBuf>()?)?;
            parts += 1;
        }
        paging = page.next.map(|cursor| next.after(cursor));
    }
    std::fs::write(folder.join(&zip.name), &text)?;
    let (name, rows) = (zip.name, text.lines().count());
    context.set_result_json(&Archive { name, parts, rows });
    Ok(())
}

fn show(status: &WorkflowStatus) {
    println!("  the workflow is {}", status.summary.state);
    for step in &status.steps {
        let (name, state, it) = (&step.name, step.state, step.counts);
        println!(
            "  {name}: {state}, {} of {} done, {} dead",
            it.done, it.total, it.dead
        );
    }
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let store = SqliteStore::builder(folder.path().join("exports.db")).migrate()?;
    // Results need no history. With one, a part's last progress is kept too.
    store.set_policy(PolicyChange::new(WritePart::NAME).history(Duration::from_secs(3600)))?;

    let (for_parts, for_zip) = (folder.path().to_owned(), folder.path().to_owned());
    let results = store.clone();
    let mut worker = Worker::builder(store.clone())
        .batch(32)
        .handle(WritePart::route(), move |part, context| {
            write_part(&for_parts, &part, &context)
        })
        .handle(Zip::route(), move |job, context| {
            zip(&results, &for_zip, job, &context)
        })
        .build()?;

    println!("Exporting, with something in the way of part 113");
    let obstacle = folder.path().join("part-113.csv");
    std::fs::create_dir(&obstacle)?;
    let parts = (0..PARTS).map(|number| WritePart { number }.job());
    let last = Zip {
        name: "export-17.csv".into(),
    };
    store.put_workflow(
        Workflow::new(ID)
            .step(Step::new("parts").jobs(parts))
            .step(Step::new("zip").job(&last).after("parts")),
    )?;
    worker.run_due()?;
    show(&store.workflow(ID)?.context("the workflow is gone")?);
    for letter in store
        .dead_letters(DeadFilter::all(), Paging::default())?
        .rows
    {
        let progress = store
            .find_job(letter.job.id)?
            .and_then(|record| record.progress);
        let progress = progress.context("the part has reported no progress")?;
        println!(
            "  dead at row {} of {}: {}",
            progress.count, progress.total, letter.reason
        );
    }

    println!("\nReplaying it, with the way clear");
    std::fs::remove_dir(&obstacle)?;
    store.replay_workflow(ID)?;
    let (control, running) = (worker.control(), std::thread::spawn(|| worker.run()));
    let status = store.wait_for_workflow(ID, PATIENCE)?;
    control.drain();
    running.join().ok().context("the worker has panicked")??;
    show(&status.context("the workflow is gone")?);

    for result in store.step_results(ID, "zip", Paging::default())?.rows {
        let Archive { name, parts, rows } = result.result_as()?;
        println!("  {name} has {rows} rows from {parts} parts");
    }
    Ok(())
}

#[cfg(test)]
mod test;
