//! A workflow as a graph: a column for each depth, from left to right.

use std::collections::HashMap;

use askama::Template;
use storage_core::{StepStatus, WorkflowStatus};

use super::{Tone, text};
use crate::http::Link;

/// Past these a drawing helps nobody.
const MOST_STEPS: usize = 200;
const MOST_EDGES: usize = 1000;

const NODE_WIDTH: usize = 184;
const NODE_HEIGHT: usize = 68;
/// The room of an edge that passes through a column.
const LANE_HEIGHT: usize = 4;
const COLUMN_GAP: usize = 56;
const ROW_GAP: usize = 16;
const MARGIN: usize = 4;
const LABEL_CHARACTERS: usize = 20;

/// A place in a column, of a step or of the edges that lead from it past this column.
struct Slot {
    step: usize,
    is_lane: bool,
    /// The steps whose slots in the column before lead here.
    sources: Vec<usize>,
    top: usize,
}

impl Slot {
    fn height(&self) -> usize {
        if self.is_lane {
            LANE_HEIGHT
        } else {
            NODE_HEIGHT
        }
    }

    fn middle(&self) -> usize {
        self.top + self.height() / 2
    }
}

struct Node {
    x: usize,
    y: usize,
    name: String,
    label: String,
    state: String,
    tone: Tone,
    /// How much of the bar is filled.
    done_width: u64,
    link: Link,
}

struct Edge {
    path: String,
    ends_at_step: bool,
}

#[derive(Template)]
#[template(path = "parts/graph.html")]
pub(crate) struct Graph {
    width: usize,
    height: usize,
    nodes: Vec<Node>,
    edges: Vec<Edge>,
}

impl Graph {
    /// `None` if the workflow is too large to draw.
    pub(crate) fn new(workflow: &WorkflowStatus) -> Option<Self> {
        let steps = &workflow.steps;
        let edges: usize = steps.iter().map(|step| step.after.len()).sum();
        if steps.len() > MOST_STEPS || edges > MOST_EDGES {
            return None;
        }
        let mut columns = columns(steps);
        let height = place(&mut columns);
        let mut graph = Self {
            width: left(columns.len()) + MARGIN - COLUMN_GAP.min(left(columns.len())),
            height,
            nodes: Vec::new(),
            edges: Vec::new(),
        };
        for (depth, column) in columns.iter().enumerate() {
            let before = depth.checked_sub(1).map_or(&[][..], |it| &columns[it]);
            for slot in column {
                let sources = before.iter().filter(|it| slot.sources.contains(&it.step));
                (graph.edges).extend(sources.map(|source| edge(source, slot, left(depth))));
                if !slot.is_lane {
                    let (id, step) = (workflow.summary.id.as_str(), &steps[slot.step]);
                    graph.nodes.push(node(id, step, (left(depth), slot.top)));
                }
            }
        }
        Some(graph)
    }
}

fn left(depth: usize) -> usize {
    MARGIN + depth * (NODE_WIDTH + COLUMN_GAP)
}

/// An edge that skips columns gets a lane in each, so that it never runs behind a step.
fn columns(steps: &[StepStatus]) -> Vec<Vec<Slot>> {
    let (mut columns, mut known) = (Vec::<Vec<Slot>>::new(), HashMap::new());
    for (index, step) in steps.iter().enumerate() {
        let earlier: Vec<(usize, usize)> =
            Vec::from_iter(step.after.iter().filter_map(|it| known.get(it).copied()));
        let depth = earlier.iter().map(|it| it.1 + 1).max().unwrap_or(0);
        known.insert(&step.name, (index, depth));
        columns.resize_with(columns.len().max(depth + 1), Vec::new);
        let slot = |step, is_lane, sources| Slot {
            step,
            is_lane,
            sources,
            top: 0,
        };
        for &(source, source_depth) in &earlier {
            for column in &mut columns[source_depth + 1..depth] {
                if column.iter().all(|slot| slot.step != source) {
                    column.push(slot(source, true, vec![source]));
                }
            }
        }
        columns[depth].push(slot(index, false, earlier.iter().map(|it| it.0).collect()));
    }
    columns
}

/// Centres each column, with its slots in the order of their sources. Returns the whole height.
fn place(columns: &mut [Vec<Slot>]) -> usize {
    let height_of = |column: &Vec<Slot>| {
        let with_gaps: usize = column.iter().map(|slot| slot.height() + ROW_GAP).sum();
        with_gaps.saturating_sub(ROW_GAP)
    };
    let tallest = columns.iter().map(height_of).max().unwrap_or(0);
    let mut middles = HashMap::new();
    for column in columns {
        column.sort_by_cached_key(|slot| {
            let sum: usize = slot.sources.iter().filter_map(|it| middles.get(it)).sum();
            sum / slot.sources.len().max(1)
        });
        let mut top = MARGIN + (tallest - height_of(column)) / 2;
        for slot in column {
            slot.top = top;
            top += slot.height() + ROW_GAP;
            middles.insert(slot.step, slot.middle());
        }
    }
    tallest + 2 * MARGIN
}

fn edge(source: &Slot, target: &Slot, x: usize) -> Edge {
    let (start, bend) = (x - COLUMN_GAP, x - COLUMN_GAP / 2);
    let (from, to) = (source.middle(), target.middle());
    let end = if target.is_lane { x + NODE_WIDTH } else { x };
    Edge {
        path: format!(
            "M{start} {from}C{bend} {from} {bend} {to} {} {to}H{end}",
            x - 8
        ),
        ends_at_step: !target.is_lane,
    }
}

fn node(workflow: &str, step: &StepStatus, (x, y): (usize, usize)) -> Node {
    let counts = step.counts;
    let [done, total] = [counts.done, counts.total].map(text::number);
    let page = if counts.dead > 0 { "dead" } else { "jobs" };
    Node {
        x,
        y,
        name: step.name.to_string(),
        label: text::line(step.name.as_str(), LABEL_CHARACTERS),
        state: format!("{} · {done} of {total}", step.state),
        tone: Tone::of(step.state.as_str()),
        done_width: (NODE_WIDTH as u64 - 24) * counts.done.min(counts.total) / counts.total.max(1),
        link: Link::to(page)
            .with("workflow", workflow)
            .with("step", &step.name),
    }
}
