//! The compile times as a picture: a panel for each target, with a logarithmic axis.

use crate::compile::Times;
use crate::report::geometric_mean;

// The background is the page's, so each colour is one that shows on both white and black.
const TEXT: &str = "#7d8590";
const COLOURS: [&str; 2] = ["#2f81f7", "#d9730d"];

const NAMES_WIDTH: f64 = 96.0;
const PANEL_WIDTH: f64 = 228.0;
/// The rest of a panel is for the ratios.
const AXIS_WIDTH: f64 = 172.0;
const TOP: f64 = 66.0;
const ROW_HEIGHT: f64 = 20.0;

fn text(x: f64, y: f64, attributes: &str, words: impl std::fmt::Display) -> String {
    format!("<text x=\"{x:.0}\" y=\"{y:.0}\"{attributes}>{words}</text>\n")
}

fn line([x1, x2]: [f64; 2], [y1, y2]: [f64; 2], opacity: f64) -> String {
    format!(
        "<path d=\"M{x1:.1} {y1:.0}L{x2:.1} {y2:.0}\" stroke=\"{TEXT}\" stroke-opacity=\"{opacity}\"/>\n"
    )
}

/// Ours is round and Triton's square, for those who see no difference in the colours.
fn mark(side: usize, x: f64, y: f64) -> String {
    let (x, y, radius, colour) = (x - 4.0, y - 4.0, [4, 0][side], COLOURS[side]);
    format!(
        "<rect x=\"{x:.1}\" y=\"{y:.0}\" width=\"8\" height=\"8\" rx=\"{radius}\" fill=\"{colour}\"/>\n"
    )
}

pub fn svg(panels: &[Times]) -> String {
    const END: &str = " text-anchor=\"end\"";
    const BOLD: &str = " font-weight=\"bold\"";
    let rows = &panels[0].kernels;
    let y = |row: usize| TOP + ROW_HEIGHT * row as f64;
    let (width, bottom) = (
        NAMES_WIDTH + PANEL_WIDTH * panels.len() as f64,
        y(rows.len()),
    );
    let decades = panels
        .iter()
        .flat_map(|panel| &panel.kernels)
        .flat_map(|(_, times)| times.map(f64::log10));
    let (least, most) = (
        decades.clone().fold(f64::MAX, f64::min) - 0.15,
        decades.fold(f64::MIN, f64::max) + 0.15,
    );

    let mut body = text(0.0, 16.0, BOLD, "Cold compile, ms");
    for (side, name) in ["rocKE", "Triton"].into_iter().enumerate() {
        let x = 150.0 + 70.0 * side as f64;
        body += &(mark(side, x, 12.0) + &text(x + 9.0, 16.0, "", name));
    }
    for (row, (name, _)) in rows.iter().enumerate() {
        body += &text(NAMES_WIDTH - 10.0, y(row) + 4.0, END, name);
    }
    for (index, panel) in panels.iter().enumerate() {
        let (left, ratios) = (NAMES_WIDTH + PANEL_WIDTH * index as f64, panel.ratios());
        let x = |decade: f64| left + AXIS_WIDTH * (decade - least) / (most - least);
        let title = format!("{}: {:.1}x faster", panel.target, geometric_mean(&ratios));
        body += &text(left, TOP - 22.0, BOLD, title);
        for decade in least.ceil() as i32..=most.floor() as i32 {
            let at = x(decade.into());
            body += &line([at; 2], [TOP - 12.0, bottom - 8.0], 0.3);
            body += &text(
                at,
                bottom + 6.0,
                " text-anchor=\"middle\"",
                10f64.powi(decade),
            );
        }
        for (row, ((_, times), ratio)) in panel.kernels.iter().zip(ratios).enumerate() {
            let ends = times.map(|ms| x(ms.log10()));
            body += &(line(ends, [y(row); 2], 0.8)
                + &mark(0, ends[0], y(row))
                + &mark(1, ends[1], y(row)));
            body += &text(
                left + AXIS_WIDTH + 38.0,
                y(row) + 4.0,
                END,
                format!("{ratio:.1}x"),
            );
        }
    }
    let height = bottom + 14.0;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"-6 0 {width} {height}\" \
         font-family=\"sans-serif\" font-size=\"12\" fill=\"{TEXT}\" role=\"img\">\n\
         <title>Cold compile time of rocKE and of Triton, for each kernel and target</title>\n{body}</svg>\n"
    )
}
