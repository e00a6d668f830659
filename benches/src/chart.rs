//! The README's chart: a panel of bars for each workload.

use std::fmt::Write;

use crate::sample::rounded;

const COLUMNS: usize = 2;
const PANEL: (usize, usize) = (410, 163);
const LONGEST_BAR: f64 = 240.0;

pub(crate) struct Panel {
    pub(crate) title: &'static str,
    /// Ours first, then the peers, and the floor last.
    pub(crate) bars: Vec<(&'static str, f64)>,
}

pub(crate) fn draw(panels: &[Panel]) -> Result<String, std::fmt::Error> {
    let width = COLUMNS * PANEL.0 + 20;
    let height = panels.len().div_ceil(COLUMNS) * PANEL.1 + 44;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
         <rect width='100%' height='100%' rx='6' fill='#fff'/>\n\
         <text x='16' y='24' fill='#59636e'>Jobs a second on SQLite (WAL, NORMAL): 10 kinds, \
         500 groups, a header, no limits. Floor: our schema from C, no worker.</text>\n"
    );
    for (index, Panel { title, bars }) in panels.iter().enumerate() {
        let (x, y) = (
            16 + index % COLUMNS * PANEL.0,
            54 + index / COLUMNS * PANEL.1,
        );
        writeln!(svg, "<g transform='translate({x} {y})'>")?;
        writeln!(svg, "<text font-weight='bold'>{title}</text>")?;
        let most = bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
        for (place, &(name, rate)) in bars.iter().enumerate() {
            let colour = match place {
                0 => "#0969da",
                _ if place + 1 == bars.len() => "#d8dee4",
                _ => "#818b98",
            };
            let (top, length) = (10 + 21 * place, (LONGEST_BAR * rate / most).ceil());
            writeln!(
                svg,
                "<text y='{line}'>{name}</text>\
                 <rect x='84' y='{top}' width='{length}' height='16' fill='{colour}'/>\
                 <text x='{end}' y='{line}'>{rate}</text>",
                line = top + 13,
                end = length + 90.0,
                rate = rounded(rate),
            )?;
        }
        writeln!(svg, "</g>")?;
    }
    Ok(svg + "</svg>\n")
}
