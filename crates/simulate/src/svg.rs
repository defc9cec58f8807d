//! The SVG chart, which shows each report's instances as a line over its requests as bars.

use std::fmt::{self, Write};

use jiff::tz::TimeZone;
use quick_xml::escape::escape;

use crate::report::{Report, STEPS};
use crate::scenario::Period;

/// The most panels in a chart. More would make it too tall to read.
pub const PANELS: usize = 64;

const STEP_WIDTH: usize = 2;
const PLOT_WIDTH: usize = STEPS * STEP_WIDTH;
const PLOT_HEIGHT: f64 = 90.0;
const PANEL_HEIGHT: usize = 160;
const MARGIN: usize = 60;
const TICKS: usize = 7;

const STYLE: &str = "svg{font:12px system-ui,sans-serif}.page{fill:#fff}text{fill:#57606a}\
    .title{font-size:14px;font-weight:600;fill:#1f2328}.grid{stroke:#d8dee4}.requests{fill:#c6cdd5}\
    .instances{stroke:#0b6bcb;stroke-width:1.5;fill:#0b6bcb;fill-opacity:.12}.wakes{stroke:#d1660a;stroke-width:2}";

/// Draws one panel for each title and report.
pub fn draw(
    panels: &[(String, &Report)],
    period: Period,
    zone: &TimeZone,
) -> Result<String, fmt::Error> {
    let panels = &panels[..panels.len().min(PANELS)];
    let width = PLOT_WIDTH + 2 * MARGIN;
    let height = panels.len() * PANEL_HEIGHT + 40;
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" role="img">
<title>Instances and requests over time</title><style>{STYLE}</style><rect class="page" width="100%" height="100%"/>
"#
    );
    // All panels have one scale, so that they can be compared.
    let steps = || panels.iter().flat_map(|(_, report)| &report.chart);
    let max_instances = steps().map(|step| step.instances).fold(1, u32::max);
    let max_requests = steps().map(|step| step.requests).fold(1, u32::max);
    let y = |value: u32, max: u32| PLOT_HEIGHT * (1.0 - f64::from(value) / f64::from(max));
    for (index, (title, report)) in panels.iter().enumerate() {
        let mut bars = String::new();
        let mut line = format!("M0 {PLOT_HEIGHT}");
        let mut wakes = String::new();
        for (x, step) in (0..).step_by(STEP_WIDTH).zip(&report.chart) {
            write!(line, "V{:.1}h{STEP_WIDTH}", y(step.instances, max_instances))?;
            if step.requests > 0 {
                write!(
                    bars,
                    "M{x} {PLOT_HEIGHT}V{:.1}h{STEP_WIDTH}V{PLOT_HEIGHT}",
                    y(step.requests, max_requests)
                )?;
            }
            if step.has_wake {
                write!(wakes, "M{} {}v5", x + 1, PLOT_HEIGHT + 2.0)?;
            }
        }
        let Report { cold_starts, instance_hours, wait_seconds, .. } = report;
        writeln!(
            svg,
            r#"<g transform="translate({MARGIN} {})"><text class="title" y="-14">{}</text>
<text x="{PLOT_WIDTH}" y="-14" text-anchor="end">cold starts {cold_starts} · waiting {:.1} s · instance-hours {instance_hours:.2}</text>
<path class="grid" d="M0 0H{PLOT_WIDTH}M0 {PLOT_HEIGHT}H{PLOT_WIDTH}"/>
<text x="-8" y="4" text-anchor="end">{max_instances}</text><text x="-8" y="{PLOT_HEIGHT}" text-anchor="end">0</text>
<path class="requests" d="{bars}"/><path class="instances" d="{line}V{PLOT_HEIGHT}"/><path class="wakes" d="{wakes}"/>"#,
            index * PANEL_HEIGHT + 40,
            escape(title.replace(char::is_control, " ")),
            wait_seconds.total,
        )?;
        draw_time_axis(&mut svg, period, zone)?;
        svg.push_str("</g>\n");
    }
    let bars = if steps().any(|step| step.requests > 0) {
        format!(
            " Bars: requests, up to {max_requests} in {:.1} s.",
            period.length().as_secs_f64() / STEPS as f64
        )
    } else {
        String::new()
    };
    writeln!(
        svg,
        r#"<text x="{MARGIN}" y="{}">Line: instances.{bars} Marks: wakes.</text></svg>"#,
        height - 16
    )?;
    Ok(svg)
}

fn draw_time_axis(svg: &mut String, period: Period, zone: &TimeZone) -> fmt::Result {
    let format = if period.length().as_secs() > 86_400 { "%a %d %b %H:%M" } else { "%H:%M:%S" };
    let y = PLOT_HEIGHT + 22.0;
    for tick in 0..=TICKS {
        let time = period.from + period.length().mul_f64(tick as f64 / TICKS as f64);
        let x = PLOT_WIDTH * tick / TICKS;
        let label = zone.to_datetime(time.timestamp()).strftime(format);
        write!(svg, r#"<text x="{x}" y="{y}" text-anchor="middle">{label}</text>"#)?;
    }
    Ok(())
}
