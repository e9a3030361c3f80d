//! Medians by placement, ratios, and the plots.

use std::path::Path;

use anyhow::Result;
use quoit_bench::plot::{self, Bar, Panel};
use quoit_bench::{Case, Placement, Wait, median, text};

use crate::measure::{Measured, Point, Series};
use crate::sections::{Ratio, Section};

/// A median of fewer samples counts only where a contender has no better one.
const ENOUGH: usize = 3;
const BARE_LINE: &str = "bare cache line";

/// A contender's median with its best waiting policy.
struct Figure<'a> {
    series: &'a Series,
    /// A time in the sections on latency, and a rate in the others.
    value: f64,
    samples: usize,
}

/// A section's results, for a given idea of far.
pub struct Report<'a> {
    pub measured: &'a Measured,
    pub far_ns: f64,
}

impl Report<'_> {
    fn is_timed(&self) -> bool {
        matches!(self.measured.section, Section::RoundTrip | Section::OneWay)
    }

    fn value(&self, point: &Point) -> Option<u64> {
        match self.measured.section {
            Section::RoundTrip => point.p50_ns,
            Section::OneWay => point.p99_ns,
            _ => Some(point.rate),
        }
    }

    fn unit(&self) -> fn(f64) -> String {
        if self.is_timed() { text::time } else { text::rate }
    }

    /// Larger is better.
    fn merit(&self, figure: &Figure<'_>) -> f64 {
        if self.is_timed() { 1.0 / figure.value } else { figure.value }
    }

    /// Where the cores are does not matter to one process, nor beside a sync.
    fn placements(&self) -> &'static [Option<Placement>] {
        match self.measured.section {
            Section::Backlog | Section::Durable => &[None],
            _ => &[Some(Placement::Near), Some(Placement::Far)],
        }
    }

    fn points<'s>(&self, series: &'s Series, at: Option<Placement>) -> impl Iterator<Item = &'s Point> {
        series
            .samples
            .iter()
            .filter(move |point| at.is_none_or(|at| Placement::of(&point.probes_ns, self.far_ns) == at))
    }

    fn figure(&self, name: &str, at: Option<Placement>) -> Option<Figure<'_>> {
        let figures = self.measured.series.iter().filter(|series| series.name == name).filter_map(|series| {
            let value =
                median(self.points(series, at).filter_map(|point| self.value(point)).map(|value| value as f64))?;
            Some(Figure { series, value, samples: self.points(series, at).count() })
        });
        figures.max_by(|a, b| {
            (a.samples >= ENOUGH).cmp(&(b.samples >= ENOUGH)).then(self.merit(a).total_cmp(&self.merit(b)))
        })
    }

    fn bare_line(&self, at: Option<Placement>) -> Option<f64> {
        let points = self.measured.series.iter().flat_map(|series| self.points(series, at));
        let probes = points.flat_map(|point| point.probes_ns.iter().copied());
        median(probes).filter(|_| self.measured.section == Section::RoundTrip)
    }

    /// How `best` waited, and how many messages it held if the contender was tried with several sizes.
    fn setting(&self, best: &Series) -> String {
        let Case { wait, capacity, .. } = best.case;
        let varies =
            self.measured.series.iter().any(|other| other.name == best.name && other.case.capacity != capacity);
        if varies { format!("{}, holds {capacity}", policy(wait)) } else { policy(wait) }
    }

    fn names(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.measured.series.iter().map(|series| series.name.as_str()).collect();
        names.dedup();
        names
    }

    /// Each contender's figure for each placement.
    pub fn table(&self) -> String {
        let mut rows = vec![vec![self.measured.section.title().to_owned()]];
        for at in self.placements() {
            rows[0].extend([at.map_or("median", Placement::name), "waiting", "samples"].map(String::from));
        }
        for name in self.names() {
            let mut row = vec![format!("  {name}")];
            for &at in self.placements() {
                row.extend(self.figure(name, at).map_or_else(
                    || ["-"; 3].map(String::from),
                    |found| [self.unit()(found.value), self.setting(found.series), found.samples.to_string()],
                ));
            }
            let stalls: usize = self.measured.series.iter().filter(|s| s.name == name).map(|s| s.stalls).sum();
            row.extend((stalls > 0).then(|| format!("and {stalls} stalled")));
            rows.push(row);
        }
        if self.measured.section == Section::RoundTrip {
            let cells = |&at| [self.bare_line(at).map_or("-".into(), text::time), String::new(), String::new()];
            rows.push([format!("  {BARE_LINE}")].into_iter().chain(self.placements().iter().flat_map(cells)).collect());
        }
        text::table(&rows)
    }

    /// The ratio, marked if it rests on few samples.
    fn ratio(&self, ratio: &Ratio, at: Option<Placement>) -> Option<String> {
        let ours = self.figure(ratio.ours, at)?;
        let theirs = ratio.theirs.iter().filter_map(|name| self.figure(name, at));
        let theirs = theirs.max_by(|a, b| self.merit(a).total_cmp(&self.merit(b)))?;
        let lead = self.merit(&ours) / self.merit(&theirs);
        let value = if ratio.of_times { 1.0 / lead } else { lead };
        let few = if ours.samples.min(theirs.samples) < ENOUGH { "?" } else { "" };
        Some(format!("{few}{}x", text::digits(value)))
    }

    fn panel(&self, at: Option<Placement>) -> Option<Panel> {
        let bar = |name: &str| {
            let label = if name == "ArrayQueue" { "ArrayQueue (threads only)" } else { name }.into();
            Some(Bar { label, value: self.figure(name, at)?.value, marked: name.starts_with("Quoit") })
        };
        // SQLite's round trip would flatten all the other bars.
        let shown = |name: &&str| !(name.ends_with("again") || self.is_timed() && *name == "SQLite");
        let mut bars: Vec<Bar> = self.names().into_iter().filter(shown).filter_map(bar).collect();
        bars.extend(self.bare_line(at).map(|value| Bar { label: BARE_LINE.into(), value, marked: false }));
        bars.sort_by(|a, b| if self.is_timed() { a.value.total_cmp(&b.value) } else { b.value.total_cmp(&a.value) });
        let cores = at.map_or(String::new(), |at| format!(", {} cores", at.name()));
        let title = format!(
            "{}{cores} ({} is better)",
            self.measured.section.title(),
            if self.is_timed() { "less" } else { "more" }
        );
        (!bars.is_empty()).then(|| Panel { title, bars, unit: self.unit() })
    }

    /// Draws a panel for each placement that was seen.
    pub fn plot(&self, path: &Path) -> Result<()> {
        plot::bars(path, &self.placements().iter().filter_map(|&at| self.panel(at)).collect::<Vec<_>>())
    }
}

fn policy(wait: Wait) -> String {
    match wait {
        Wait::Sleep => "sleep".into(),
        Wait::Yield => "yield".into(),
        Wait::Spin(pauses) => format!("spin {pauses}"),
    }
}

/// Every ratio of `reports`.
pub fn ratios(reports: &[Report<'_>]) -> String {
    let mut rows = vec![["Quoit's ratio", "near or any", "far"].map(String::from).to_vec()];
    for report in reports {
        for ratio in report.measured.section.ratios() {
            let mut row = vec![format!("  {}{}", ratio.label, if ratio.of_times { " (less is better)" } else { "" })];
            row.extend(report.placements().iter().map(|&at| report.ratio(&ratio, at).unwrap_or("not seen".into())));
            rows.push(row);
        }
    }
    text::table(&rows) + &format!("A ratio after `?` rests on fewer than {ENOUGH} samples.\n")
}
