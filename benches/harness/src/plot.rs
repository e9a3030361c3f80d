//! SVG plots.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const WIDTH: u32 = 860;
const FONT: &str = "sans-serif";
const GRID: RGBColor = RGBColor(225, 225, 225);
const GREY: RGBColor = RGBColor(160, 166, 173);
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn draw(path: &Path, height: u32, content: impl FnOnce(&Area<'_>) -> Result<()>) -> Result<()> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        area.fill(&WHITE)?;
        content(&area)?;
        area.present()?;
    }
    std::fs::write(path, svg).with_context(|| format!("cannot write {path:?}"))
}

/// One bar of a [`Panel`].
#[derive(Debug)]
pub struct Bar {
    /// What it stands for.
    pub label: String,
    /// Its length.
    pub value: f64,
    /// Whether it is in colour.
    pub marked: bool,
}

/// Horizontal bars on a linear scale from zero.
#[derive(Debug)]
pub struct Panel {
    /// Its heading.
    pub title: String,
    /// From the top.
    pub bars: Vec<Bar>,
    /// Writes a value with its unit.
    pub unit: fn(f64) -> String,
}

/// Draws `panels` one below the other.
pub fn bars(path: &Path, panels: &[Panel]) -> Result<()> {
    const ROW: i32 = 24;
    const LEFT: i32 = 300;
    const LONGEST: f64 = (WIDTH as i32 - LEFT - 100) as f64;
    let rows: usize = panels.iter().map(|panel| panel.bars.len() + 2).sum();
    let style = |size: u32, side| TextStyle::from((FONT, size)).pos(Pos::new(side, VPos::Center));
    draw(path, (rows as u32 + 1) * ROW as u32, |area| {
        let mut y = 0;
        for Panel { title, bars, unit } in panels {
            area.draw_text(title, &style(20, HPos::Left), (16, y + ROW))?;
            y += 2 * ROW;
            let most = bars.iter().map(|bar| bar.value).fold(f64::MIN_POSITIVE, f64::max);
            for bar in bars {
                let right = LEFT + ((LONGEST * bar.value / most) as i32).max(1);
                let colour = if bar.marked { COLOURS[0] } else { GREY };
                area.draw_text(&bar.label, &style(16, HPos::Right), (LEFT - 10, y + 8))?;
                area.draw(&Rectangle::new([(LEFT, y), (right, y + 16)], colour.filled()))?;
                area.draw_text(&unit(bar.value), &style(16, HPos::Left), (right + 8, y + 8))?;
                y += ROW;
            }
        }
        Ok(())
    })
}

/// Draws named series over the same `steps`, on a logarithmic scale.
pub fn lines(
    path: &Path,
    title: &str,
    steps: &[String],
    series: &[(String, Vec<f64>)],
    unit: fn(f64) -> String,
) -> Result<()> {
    const HEIGHT: u32 = 420;
    let values = || series.iter().flat_map(|(_, values)| values).map(|value| value.max(1.0).log10());
    let low = values().reduce(f64::min).unwrap_or(0.0).floor();
    let high = values().fold(low + 1.0, f64::max).ceil();
    draw(path, HEIGHT + 24 * series.len().div_ceil(3) as u32, |area| {
        let above_legend = area.split_vertically(HEIGHT).0;
        let mut chart = ChartBuilder::on(&above_legend)
            .caption(title, (FONT, 20))
            .margin(16)
            .margin_right(36)
            .x_label_area_size(30)
            .y_label_area_size(84)
            .build_cartesian_2d(0..steps.len().max(2) - 1, (10_f64.powf(low)..10_f64.powf(high)).log_scale())?;
        chart
            .configure_mesh()
            .bold_line_style(GRID)
            .light_line_style(TRANSPARENT)
            .label_style((FONT, 16))
            .x_labels(steps.len())
            .x_label_formatter(&|&step| steps.get(step).cloned().unwrap_or_default())
            .y_label_formatter(&|&value| unit(value))
            .draw()?;
        let names = TextStyle::from((FONT, 16)).pos(Pos::new(HPos::Left, VPos::Center));
        for (((name, values), colour), row) in series.iter().zip(COLOURS.into_iter().cycle()).zip(0..) {
            let line = LineSeries::new(values.iter().copied().enumerate(), colour.filled().stroke_width(2));
            chart.draw_series(line.point_size(3))?;
            let (x, y) = (100 + 250 * (row % 3), HEIGHT as i32 + 24 * (row / 3));
            area.draw(&PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(3)))?;
            area.draw_text(name, &names, (x + 28, y))?;
        }
        Ok(())
    })
}
