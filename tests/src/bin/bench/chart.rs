//! Requests a second as an SVG bar chart, with a panel for each workload.

use std::fmt::Write;

use crate::row::{Row, Spread, figures};

const PANELS: [(&str, &str); 8] = [
    ("hot-key", "Limit, then origin: one hot key"),
    ("cold-keys", "Limit, then origin: 100,000 cold keys"),
    ("limit-then-hit", "Limit, then a cache hit"),
    ("denied-flood", "A flood that is denied"),
    ("hit-1KiB", "A cache hit, 1 KiB"),
    ("hit-64KiB", "A cache hit, 64 KiB"),
    ("zipf-keys", "Limit, then origin: Zipf over 10,000 keys"),
    ("no-match", "A request that matches nothing"),
];
const PANEL_WIDTH: usize = 440;
const LABEL_WIDTH: usize = 160;
const LONGEST_BAR: f64 = 200.0;
const LINE: usize = 20;
const MARGIN: usize = 16;

/// `None` if none of the charted workloads was run.
pub fn svg(rows: &[Row]) -> Option<String> {
    let panel = |(workload, title)| {
        (title, rows.iter().filter(|row| row.workload == workload).collect::<Vec<_>>())
    };
    let panels: Vec<_> =
        PANELS.into_iter().map(panel).filter(|(_, rows)| !rows.is_empty()).collect();
    let (mut body, mut top) = (String::new(), MARGIN + 2 * LINE);
    for pair in panels.chunks(2) {
        for (column, (title, rows)) in pair.iter().enumerate() {
            let left = MARGIN + column * PANEL_WIDTH;
            writeln!(body, "<g transform=\"translate({left} {top})\">\n{}</g>", bars(title, rows))
                .unwrap();
        }
        top += LINE * (2 + pair.iter().map(|(_, rows)| rows.len()).max()?);
    }
    let width = 2 * PANEL_WIDTH + MARGIN;
    (!panels.is_empty()).then(|| {
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {top}" width="{width}" height="{top}" font-family="sans-serif" font-size="12" fill="#24292f">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="{}" font-size="14">Requests a second on one Envoy worker. Bars are medians, and lines the range. Each panel has its own scale.</text>
{body}</svg>
"##,
            MARGIN + LINE / 2
        )
    })
}

fn bars(title: &str, rows: &[&Row]) -> String {
    let greatest = rows.iter().flat_map(|row| row.values(&figures::THROUGHPUT)).fold(1.0, f64::max);
    let mut panel = format!("<text y=\"10\" font-weight=\"bold\">{title}</text>\n");
    for (row, line) in rows.iter().zip(1..) {
        let Spread { min, median, max } = row.values(&figures::THROUGHPUT).collect();
        let [low, bar, high] =
            [min, median, max].map(|value| (value / greatest * LONGEST_BAR) as usize);
        let colour = if row.contestant.starts_with("weir") { "#0969da" } else { "#afb8c1" };
        let (name, mark) = (&row.contestant, if row.is_wrong() { " (wrong)" } else { "" });
        writeln!(
            panel,
            r##"<g transform="translate({LABEL_WIDTH} {})"><text x="-6" y="11" text-anchor="end">{name}</text><rect width="{bar}" height="14" fill="{colour}"/><path d="M{low} 7H{high}" stroke="#24292f"/><text x="{}" y="11">{median:.0}{mark}</text></g>"##,
            line * LINE,
            high + 6
        )
        .unwrap();
    }
    panel
}
