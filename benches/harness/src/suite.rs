//! What `quoit bench` measures, and how it shows the results.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::plot::{self, Bar, Panel};
use crate::{Case, Entrant, FAR_NS, Lab, Latency, Machine, Pattern, Placement, Sample, Wait, median, text};

/// Passes over all cases go on while another is likely to end within this time.
const BUDGET: Duration = Duration::from_secs(36);
const SIZES: [usize; 7] = [8, 64, 256, 1 << 10, 8 << 10, 64 << 10, 1 << 20];

/// A part of the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Group {
    Throughput,
    Processes,
    Sizes,
    Persistent,
    RoundTrip,
    OneWay,
}

impl Group {
    fn title(self) -> &'static str {
        match self {
            Self::Throughput => "Throughput, 64 B, one to one",
            Self::Processes => "Producers to consumers, 64 B",
            Self::Sizes => "Body sizes, one to one",
            Self::Persistent => "Persistent, 64 B, on disk",
            Self::RoundTrip => "Round trip, 64 B",
            Self::OneWay => "One way at a fixed rate, 64 B",
        }
    }
}

/// The cases that this machine can run.
fn plan(lab: &Lab) -> Vec<(Group, String, Case)> {
    let mut plan = Vec::new();
    let mut add = |group, name: &str, case| plan.push((group, name.to_owned(), case));
    let (base, spin) = (Case { millis: 40, ..Case::default() }, Wait::Spin(1));

    add(Group::Throughput, "default", base);
    add(Group::Throughput, "spinning", Case { wait: spin, ..base });
    add(Group::Throughput, "ten priorities", Case { levels: 10, ..base });
    add(Group::Throughput, "batches of 8", Case { batch: 8, ..base });
    add(Group::Throughput, "batches of 64", Case { batch: 64, ..base });
    add(Group::Throughput, "on disk", Case { disk: true, ..base });

    let mut counts = vec![(1, 4), (4, 1), (2, 2), (4, 4)];
    counts.extend([8, 16, 32].into_iter().filter(|each| 2 * each <= lab.cpus.len()).map(|each| (each, each)));
    for (producers, consumers) in counts {
        add(Group::Processes, &format!("{producers} to {consumers}"), Case { producers, consumers, ..base });
    }
    for size in SIZES {
        add(Group::Sizes, &text::size(size), Case { size, millis: 50, ..base });
    }

    let durable = Case { pattern: Pattern::Fill, consumers: 0, disk: true, persistent: true, ..base };
    add(Group::Persistent, "push", durable);
    add(Group::Persistent, "push, 8 writers", Case { producers: 8, ..durable });
    add(Group::Persistent, "push, batches of 64", Case { batch: 64, ..durable });
    add(Group::Persistent, "push, take, finish", Case { pattern: Pattern::Cycle(1), ..durable });

    let trip = Case { pattern: Pattern::RoundTrip, ..base };
    add(Group::RoundTrip, "default", trip);
    add(Group::RoundTrip, "spinning", Case { wait: spin, ..trip });

    let paced = |rate| Case { pattern: Pattern::Paced(rate), millis: 200, ..base };
    add(Group::OneWay, "1 M/s, spinning", Case { wait: spin, millis: 100, ..paced(1_000_000) });
    add(Group::OneWay, "100 k/s, spinning", Case { wait: spin, ..paced(100_000) });
    add(Group::OneWay, "100 k/s", paced(100_000));
    add(Group::OneWay, "10 k/s (asleep in between)", paced(10_000));
    add(Group::OneWay, "100 k/s, on disk", Case { disk: true, ..paced(100_000) });
    add(Group::OneWay, "1 k/s, persistent", Case { disk: true, persistent: true, ..paced(1_000) });

    // Two spinners on one core would measure only the scheduler.
    plan.retain(|(_, _, case)| (!case.disk || lab.disk.is_some()) && (case.wait != spin || lab.cpus.len() > 1));
    plan
}

/// The samples of a case that had one placement.
#[derive(Debug, Serialize)]
struct Summary {
    placement: Placement,
    /// The median.
    messages_per_second: f64,
    /// Over all the samples together.
    latency_ns: Option<Latency>,
    samples: Vec<Sample>,
}

#[derive(Debug, Serialize)]
struct Row {
    group: Group,
    name: String,
    case: Case,
    /// The placement with the most samples comes first.
    results: Vec<Summary>,
}

impl Row {
    fn new((group, name, case): (Group, String, Case), samples: &[Sample]) -> Self {
        let summary = |placement| {
            let samples: Vec<Sample> =
                samples.iter().filter(|s| Placement::of(&s.probes_ns, FAR_NS) == placement).cloned().collect();
            let messages_per_second = median(samples.iter().map(|sample| sample.rate))?;
            Some(Summary { placement, messages_per_second, latency_ns: Latency::of(&samples), samples })
        };
        let placements = [Placement::Near, Placement::Far, Placement::Single, Placement::Mixed, Placement::Busy];
        let mut results: Vec<Summary> = placements.into_iter().filter_map(summary).collect();
        results.sort_by_key(|result| (!result.placement.is_steady(), usize::MAX - result.samples.len()));
        Self { group, name, case, results }
    }

    /// Samples without a steady placement are shown only if there are no others.
    fn shown(&self) -> impl Iterator<Item = &Summary> {
        let mut steady: Vec<_> = self.results.iter().filter(|result| result.placement.is_steady()).collect();
        steady.sort_by_key(|result| result.placement);
        if steady.is_empty() { self.results.iter().collect() } else { steady }.into_iter()
    }

    /// The results for `placement`, or else its commonest, with a name that says so.
    fn at(&self, placement: Placement) -> (String, &Summary) {
        match self.results.iter().find(|result| result.placement == placement) {
            Some(result) => (self.name.clone(), result),
            None => (format!("{} ({})", self.name, self.results[0].placement.name()), &self.results[0]),
        }
    }
}

/// Everything that a run measured.
#[derive(Debug, Serialize)]
pub struct Results {
    machine: Machine,
    seconds: f64,
    verified_messages: u64,
    rows: Vec<Row>,
}

/// Measures every case, a short sample of each in turn, so that a slow spell of the machine falls on all alike.
///
/// `quick` takes one very short sample of each. `progress` is told the part that is done, from 0 to 1.
pub fn run(lab: &Lab, quick: bool, mut progress: impl FnMut(f64)) -> Result<Results> {
    let (mut plan, start) = (plan(lab), Instant::now());
    if quick {
        plan.iter_mut().for_each(|(_, _, case)| case.millis = 4);
    }
    let mut samples = vec![Vec::new(); plan.len()];
    for pass in 1.. {
        for (index, (group, name, case)) in plan.iter().enumerate() {
            let sample = lab.sample(Entrant::QUOIT, *case).with_context(|| format!("{}: {name}", group.title()))?;
            samples[index].push(sample);
            progress(if quick { index as f64 / plan.len() as f64 } else { start.elapsed().div_duration_f64(BUDGET) });
        }
        if quick || start.elapsed() / pass * (pass + 1) > BUDGET {
            break;
        }
    }
    progress(1.0);
    Ok(Results {
        machine: Machine::this(lab.cpus.len()),
        seconds: start.elapsed().as_secs_f64(),
        verified_messages: samples.iter().flatten().map(|sample| sample.verified).sum(),
        rows: plan.into_iter().zip(&samples).map(|(planned, samples)| Row::new(planned, samples)).collect(),
    })
}

impl Results {
    fn groups(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|a, b| a.group == b.group)
    }

    fn samples(&self, placement: Placement) -> impl Iterator<Item = &Sample> {
        let results = self.rows.iter().flat_map(|row| &row.results);
        results.filter(move |result| result.placement == placement).flat_map(|result| &result.samples)
    }

    /// The report as text.
    pub fn table(&self) -> String {
        let mut out = format!("{}\n", self.machine);
        for placement in [Placement::Near, Placement::Far] {
            if let Some(nanos) = median(self.samples(placement).flat_map(|sample| sample.probes_ns.clone())) {
                out += &format!("A bare cache line's round trip, {} cores: {}\n", placement.name(), text::time(nanos));
            }
        }
        if let busy @ 1.. = self.samples(Placement::Busy).count() {
            out += &format!("Other work disturbed {busy} of the samples; an idle machine gives better figures.\n");
        }
        for rows in self.groups() {
            let timed = matches!(rows[0].group, Group::RoundTrip | Group::OneWay);
            let figures = if timed { &Latency::NAMES[..] } else { &["messages", "bytes"] };
            let heading = [&[rows[0].group.title(), "cores", "samples"], figures].concat();
            let mut lines = vec![heading.into_iter().map(String::from).collect()];
            for (row, result) in rows.iter().flat_map(|row| row.shown().map(move |result| (row, result))) {
                let (rate, count) = (result.messages_per_second, result.samples.len());
                let mut line = vec![format!("  {:<28}", row.name), result.placement.name().into(), count.to_string()];
                match result.latency_ns {
                    Some(latency) => line.extend(latency.values().map(|nanos| text::time(nanos as f64))),
                    None => line.extend([text::rate(rate), text::bandwidth(rate * row.case.size as f64)]),
                }
                lines.push(line);
            }
            out += &format!("\n{}", text::table(&lines));
        }
        out + &format!("\nEvery byte of {} messages was verified, in {:.0} s.\n", self.verified_messages, self.seconds)
    }

    /// Writes `throughput.svg`, `sizes.svg` and `latency.svg` in `dir`, for the commonest placement.
    pub fn plot(&self, dir: &Path) -> Result<()> {
        let steady = [Placement::Far, Placement::Near].into_iter().filter(|&at| self.samples(at).next().is_some());
        let placement = steady.max_by_key(|&at| self.samples(at).count()).unwrap_or(Placement::Single);
        let cores =
            if placement == Placement::Single { "one core".into() } else { format!("{} cores", placement.name()) };
        let of = |group| self.rows.iter().filter(move |row| row.group == group).map(|row| (row, row.at(placement)));

        let panel = |group: Group| {
            let bars =
                of(group).map(|(_, (label, result))| Bar { label, value: result.messages_per_second, marked: true });
            Panel { title: format!("{}, {cores}", group.title()), bars: bars.collect(), unit: text::rate }
        };
        plot::bars(&dir.join("throughput.svg"), &[Group::Throughput, Group::Processes].map(panel))?;

        let (steps, bytes): (Vec<String>, Vec<f64>) =
            of(Group::Sizes).map(|(row, (name, at))| (name, at.messages_per_second * row.case.size as f64)).unzip();
        let title = format!("{}, {cores}", Group::Sizes.title());
        plot::lines(&dir.join("sizes.svg"), &title, &steps, &[("written and read".into(), bytes)], text::bandwidth)?;

        let curves: Vec<(String, Vec<f64>)> = of(Group::OneWay)
            .filter_map(|(_, (name, at))| Some((name, at.latency_ns?.values().map(|nanos| nanos as f64).into())))
            .collect();
        let title = format!("{}, {cores}", Group::OneWay.title());
        plot::lines(&dir.join("latency.svg"), &title, &Latency::NAMES.map(String::from), &curves, text::time)
    }
}
