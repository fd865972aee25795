//! Markdown tables that read well in a terminal too.

/// The first `labels` columns are aligned left, and the rest right.
pub fn table(
    headings: &[&str],
    labels: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut lines = vec![headings.iter().map(ToString::to_string).collect::<Vec<_>>()];
    lines.extend(rows);
    let width =
        |column: usize| lines.iter().map(|line| line[column].chars().count()).fold(3, usize::max);
    let widths: Vec<_> = (0..headings.len()).map(width).collect();
    let rule = |(column, width): (usize, &usize)| {
        "-".repeat(width - 1) + if column < labels { "-" } else { ":" }
    };
    lines.insert(1, widths.iter().enumerate().map(rule).collect());
    let cell = |(column, (text, &width)): (usize, (&String, &usize))| match column < labels {
        true => format!("| {text:<width$} "),
        false => format!("| {text:>width$} "),
    };
    lines
        .iter()
        .map(|line| line.iter().zip(&widths).enumerate().map(cell).collect::<String>() + "|\n")
        .collect()
}
