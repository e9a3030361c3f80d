//! Laying out and painting the dashboard.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use quoit::{Holding, Id, Stats, Survey};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, RenderDirection, Sparkline};

use super::lags::Lag;
use super::model::{Excerpt, Model, Sample, Watched};
use super::table::{self, Column};
use crate::commands::stats::TOTALS;
use crate::settings::Settings;
use crate::terminal::{count, escape, preview};

/// The narrowest terminal that has room for ids.
const WIDE: u16 = 120;
/// The room that the left end of a line keeps, however long its right end.
const LEAST_LEFT: usize = 12;

/// `0.5`, `12`, `1.23k`, `45.6M`: five characters at most.
fn brief(value: f64) -> String {
    let (scaled, unit) = match value {
        ..999.5 => return if value > 0.0 && value < 0.95 { format!("{value:.1}") } else { format!("{value:.0}") },
        ..999_500.0 => (value / 1e3, 'k'),
        ..999_500_000.0 => (value / 1e6, 'M'),
        ..999_500_000_000.0 => (value / 1e9, 'G'),
        _ => (value / 1e12, 'T'),
    };
    let decimals = usize::from(scaled < 9.995) + usize::from(scaled < 99.95);
    format!("{scaled:.decimals$}{unit}")
}

/// `250ms`, `4.2s`, `3m20s`, `12d05h`.
fn age(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{}ms", span.as_millis()),
        secs @ ..60 => format!("{secs}.{}s", span.subsec_millis() / 100),
        secs @ ..3600 => format!("{}m{:02}s", secs / 60, secs % 60),
        secs @ ..86_400 => format!("{}h{:02}m", secs / 3600, secs / 60 % 60),
        secs @ ..8_640_000 => format!("{}d{:02}h", secs / 86_400, secs / 3600 % 24),
        secs => format!("{}d", secs / 86_400),
    }
}

/// A number that fades when it is zero.
fn figure(text: String, color: Color) -> Span<'static> {
    if text == "0" || text == "-" { text.dim() } else { text.fg(color) }
}

pub fn draw(frame: &mut Frame<'_>, model: &Model) {
    let Rect { width, height, .. } = frame.area();
    let margin = u16::from(height >= 6);
    if model.queues.is_empty() && model.scope.queue.is_none() && (!model.lags.is_empty() || model.scope.topic.is_some())
    {
        let [top, topics, bottom] = Layout::vertical([Length(margin), Fill(1), Length(margin)]).areas(frame.area());
        title(frame, top, model);
        topic_table(frame, topics, &model.lags);
        return footer(frame, bottom, model);
    }
    let charts = match height {
        _ if width < 60 => 0,
        36.. => 13,
        18.. => 7,
        _ => 0,
    };
    let details = if width >= 60 && height >= 22 { 2 } else { 0 };
    let room = height - 2 * margin - charts - details;
    let most = if room < 9 { room } else { room * 2 / 5 };
    let queues = most.min(1 + model.queues.len().max(1) as u16);
    // The topics leave the lists their least height, if they can.
    let spare = room - queues;
    let topics = (1 + model.lags.len()).min((spare / 2).max(spare.saturating_sub(4).min(6)).max(spare.min(2)).into());
    let [top, queues, details, charts, lists, topics, bottom] = Layout::vertical([
        Length(margin),
        Length(queues),
        Length(details),
        Length(charts),
        Fill(1),
        Length(if topics < 2 { 0 } else { topics as u16 }),
        Length(margin),
    ])
    .areas(frame.area());
    title(frame, top, model);
    queue_table(frame, queues, model);
    topic_table(frame, topics, &model.lags);
    footer(frame, bottom, model);
    let Some(watched) = model.queues.get(model.selected) else { return };

    totals_and_settings(frame, details, &watched.survey);
    let [left, right] = Layout::horizontal([Length((width * 2 / 5).clamp(28, 50)), Fill(1)]).spacing(2).areas(charts);
    priorities(frame, left, &watched.survey);
    trends(frame, right, watched);
    if lists.height >= 4 {
        // Each list has half, and whatever the other does not need.
        let dead_needs = 1 + watched.survey.newest_dead.len().max(1) as u16;
        let held_needs = 1 + watched.survey.holdings.len().max(1) as u16;
        let held = held_needs.min(lists.height.saturating_sub(dead_needs)).max(lists.height / 2);
        let [held, dead] = Layout::vertical([Length(held), Fill(1)]).areas(lists);
        holders(frame, held, model, &watched.survey);
        dead_letters(frame, dead, model, &watched.survey);
    }
}

/// Puts `left` and `right` on one line. `left` gives way.
fn ends(frame: &mut Frame<'_>, area: Rect, left: impl FnOnce(usize) -> Line<'static>, right: Line<'_>) {
    let right = if right.width() + LEAST_LEFT > area.width.into() { Line::default() } else { right };
    let [first, second] = Layout::horizontal([Fill(1), Length(right.width() as u16)]).spacing(1).areas(area);
    frame.render_widget(left(first.width.into()), first);
    frame.render_widget(right, second);
}

fn title(frame: &mut Frame<'_>, area: Rect, model: &Model) {
    let Stats { slots_used: used, results, heap_used, peers_used, keys_used, damaged, .. } = model.usage;
    let (capacity, peers, keys) = (model.store.capacity(), model.store.peers(), model.store.keys());
    let percent = |part: usize, whole: usize| 100 * part / whole.max(1);
    let gauge = |text: String, percent: usize| text.fg(if percent >= 90 { Color::Red } else { Color::Reset });
    let (slots, heap) = (percent(used, capacity), percent(heap_used, model.store.heap_size()));
    let mut usage = Line::from(gauge(format!("{used} of {capacity} used ({slots}%)"), slots));
    let more = [
        (damaged != 0).then(|| format!(", {damaged} damaged").red()),
        (results != 0).then(|| format!(", {}", count(results, "result")).into()),
        Some(gauge(format!(", heap {heap}%"), heap)),
        Some(gauge(format!(", peers {peers_used}/{peers}"), percent(peers_used, peers))),
        (keys != 0).then(|| gauge(format!(", keys {keys_used}/{keys}"), percent(keys_used, keys))),
    ];
    for span in more.into_iter().flatten() {
        if usage.width() + span.width() + LEAST_LEFT <= area.width.into() {
            usage.push_span(span);
        }
    }
    let path = |width: usize| {
        let whole = escape(model.store.path().as_os_str().as_bytes());
        // The end of a path says most.
        let excess = whole.chars().count().saturating_sub(width);
        let end =
            if excess == 0 { whole } else { std::iter::once('…').chain(whole.chars().skip(excess + 1)).collect() };
        end.bold().into()
    };
    ends(frame, area, path, usage);
}

fn footer(frame: &mut Frame<'_>, area: Rect, model: &Model) {
    let mut keys = Line::from(vec!["q".bold(), " quit".dim()]);
    if model.queues.len() > 1 {
        keys.extend(["   ↑↓".bold(), format!(" queue {} of {}", model.selected + 1, model.queues.len()).dim()]);
    }
    ends(frame, area, |_| keys, format!("every {}", age(model.interval)).dim().into());
}

fn queue_table(frame: &mut Frame<'_>, area: Rect, model: &Model) {
    let columns = [
        Column::rest("  QUEUE"),
        Column::number("READY", 8).from(14),
        Column::number("DELAYED", 8).from(72),
        Column::number("IN FLIGHT", 9).from(30),
        Column::number("DEAD", 8).from(39),
        Column::number("IN/s", 6).from(62),
        Column::number("OUT/s", 6).from(55),
        Column::number("OLDEST", 7).from(48),
    ];
    let row = |(index, Watched { survey: Survey { queue, stats, .. }, history }): (usize, &Watched)| {
        let name = escape(queue.name());
        let rate = |of: fn(&Sample) -> f64| history.front().map_or("-".into(), |sample| brief(of(sample)));
        [
            if index == model.selected { format!("> {name}").bold() } else { format!("  {name}").into() },
            figure(stats.ready.to_string(), Color::Reset),
            figure(stats.delayed.to_string(), Color::Reset),
            figure(stats.in_flight.to_string(), Color::Reset),
            figure(stats.dead.to_string(), Color::Red),
            figure(rate(|sample| sample.entered), Color::Green),
            figure(rate(|sample| sample.left), Color::Cyan),
            figure(stats.oldest_ready.map_or("-".into(), age), Color::Reset),
        ]
    };
    let fit = usize::from(area.height.saturating_sub(1));
    let first = model.selected.saturating_sub(fit / 2).min(model.queues.len().saturating_sub(fit));
    table::draw(frame, area, columns, model.queues.iter().enumerate().skip(first).map(row));
    let absence = if model.scope.queue.is_some() { "  the queue is gone" } else { "  the store has no queues" };
    say_if(frame, area, model.queues.is_empty(), absence);
}

fn topic_table(frame: &mut Frame<'_>, area: Rect, lags: &[Lag]) {
    let name = heading("TOPIC", area, lags.len(), usize::MAX);
    let columns = [
        Column::rest(&name),
        Column::number("KEPT", 6).from(72),
        Column::number("IN/s", 6).from(55),
        Column::rest(" SUBSCRIBER").from(30),
        Column::number("LAG", 10).from(20),
        Column::number("OUT/s", 6).from(62),
        Column::number("PID", 7).from(48),
    ];
    let or_dash = |text: Option<String>, color| figure(text.unwrap_or("-".into()), color);
    let row = |lag: &Lag| {
        let subscriber = lag.subscriber.as_ref();
        let pid = subscriber.and_then(|subscriber| subscriber.pid);
        [
            escape(&lag.topic).into(),
            figure(brief(lag.kept as f64), Color::Reset),
            or_dash(lag.published.map(brief), Color::Green),
            subscriber.map_or(" none".dim(), |subscriber| format!(" {}", escape(&subscriber.name)).into()),
            // Nobody is working that one off.
            or_dash(subscriber.map(|each| each.lag.to_string()), if pid.is_none() { Color::Red } else { Color::Reset }),
            or_dash(lag.committed.map(brief), Color::Cyan),
            or_dash(pid.map(|pid| pid.to_string()), Color::Reset),
        ]
    };
    table::draw(frame, area, columns, lags.iter().map(row));
    say_if(frame, area, lags.is_empty(), "the topic is gone");
}

fn totals_and_settings(frame: &mut Frame<'_>, area: Rect, Survey { queue, stats, .. }: &Survey) {
    let totals = TOTALS.map(|total| format!("{} {}", total.name, brief((total.of)(stats) as f64))).join("  ");
    let lines = [Span::from(format!("  {totals}")), format!("  {}", Settings::of(queue).describe()).dim()];
    lines.into_iter().zip(area.rows()).for_each(|(text, line)| frame.render_widget(text, line));
}

/// Writes `text` under the heading of a table.
fn say_if(frame: &mut Frame<'_>, area: Rect, is_empty: bool, text: &str) {
    if let Some(line) = area.rows().nth(1).filter(|_| is_empty) {
        frame.render_widget(text.dim(), line);
    }
}

/// Draws a rule with a title, and gives the room under it.
fn panel(frame: &mut Frame<'_>, area: Rect, title: String) -> Rect {
    let block = Block::new().borders(Borders::TOP).border_style(Color::DarkGray).title(title.fg(Color::Reset).bold());
    let inner = block.inner(area);
    frame.render_widget(block, area);
    inner
}

/// A bar of `part` of `width` cells. Anything above zero shows.
fn bar(part: f64, width: u16) -> String {
    let eighths = (part * 8.0 * f64::from(width)).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

fn priorities(frame: &mut Frame<'_>, area: Rect, survey: &Survey) {
    let area = panel(frame, area, "Ready by priority ".into());
    if survey.queue.is_fifo() {
        return frame.render_widget("none: strict write order".dim(), area);
    }
    let counts = survey.stats.ready_by_priority;
    let most = counts.into_iter().fold(1, usize::max);
    let (columns, rows) = if area.height >= 10 { (1, 10) } else { (2, 5) };
    let places = Layout::horizontal(vec![Fill(1); columns]).spacing(1).split(area);
    for (priority, line) in (1..=10).rev().zip(places.iter().flat_map(|place| place.rows().take(rows))) {
        let ready = counts[priority - 1];
        let mut number = figure(brief(ready as f64), Color::Reset);
        number.content = format!("{:>5} ", number.content).into();
        let length = bar(ready as f64 / most as f64, line.width.saturating_sub(10));
        frame.render_widget(Line::from(vec![format!("p{priority:<2} ").dim(), number, length.yellow()]), line);
    }
}

fn trends(frame: &mut Frame<'_>, area: Rect, watched: &Watched) {
    let name = preview(watched.survey.queue.name(), usize::from(area.width).saturating_sub(12));
    let area = panel(frame, area, format!("History of {name} "));
    let [labels, graphs] = Layout::horizontal([Length(11), Fill(1)]).spacing(1).areas(area);
    let series = |of: fn(&Sample) -> f64| watched.history.iter().take(graphs.width.into()).map(of).collect::<Vec<_>>();
    let charts = [
        ("in/s", Color::Green, series(|sample| sample.entered)),
        ("out/s", Color::Cyan, series(|sample| sample.left)),
        ("ready", Color::Yellow, series(|sample| sample.ready)),
    ];
    let height = area.height / 3;
    for ((name, color, values), index) in charts.into_iter().zip(0..) {
        let band = |column: Rect| Rect { y: area.y + index * height, height, ..column };
        let peak = values.iter().copied().fold(0.0, f64::max);
        let now = values.first().map_or("-".into(), |&value| brief(value));
        let text = [format!("{name:5} {now:>5}").fg(color), format!("peak  {:>5}", brief(peak)).dim()];
        text.into_iter().zip(band(labels).rows()).for_each(|(text, line)| frame.render_widget(text, line));
        // A cell has eight steps. The top ones stay empty, to part the graphs.
        let steps = 8 * u64::from(height);
        let bars = values.iter().map(|value| (value / peak * (steps as f64 - 3.0)).ceil() as u64);
        let graph = Sparkline::default().data(bars).max(steps).direction(RenderDirection::RightToLeft);
        frame.render_widget(graph.fg(color), band(graphs));
    }
}

/// The heading of a list, which says so if only some of `total` rows fit.
fn heading(name: &str, area: Rect, total: usize, at_hand: usize) -> String {
    let shown = at_hand.min(area.height.saturating_sub(1).into());
    if shown < total { format!("{name} ({shown} of {total})") } else { name.into() }
}

fn holders(frame: &mut Frame<'_>, area: Rect, model: &Model, survey: &Survey) {
    let name = heading("HOLDER", area, survey.holdings.len(), usize::MAX);
    let columns = [
        if area.width < 60 { Column::rest(&name) } else { Column::text(&name, 22) },
        Column::number("PID", 7).from(39),
        Column::number("HOLDS", 8).from(20),
        Column::number("SILENT", 7).from(30),
        Column::text(" ID", 33).from(WIDE),
        Column::rest(" MESSAGE").from(60),
    ];
    let row = |Holding { holder, messages, quietest, .. }: &Holding| {
        let body = match model.held.get(quietest) {
            Some(Excerpt { body, progress: Some(progress), .. }) => format!(" [{progress}] {body}").into(),
            Some(excerpt) => format!(" {}", excerpt.body).into(),
            None if area.width < WIDE => format!(" {quietest}").dim(),
            None => Span::default(),
        };
        let [name, pid, messages, silent] =
            [escape(&holder.name), holder.pid.to_string(), messages.to_string(), age(holder.silent_for)]
                .map(Span::from);
        [name, pid, messages, silent, format!(" {quietest}").dim(), body]
    };
    table::draw(frame, area, columns, survey.holdings.iter().map(row));
    say_if(frame, area, survey.holdings.is_empty(), "nothing is held");
}

fn dead_letters(frame: &mut Frame<'_>, area: Rect, model: &Model, survey: &Survey) {
    let name = heading("NEWEST DEAD LETTERS", area, survey.stats.dead, survey.newest_dead.len());
    let columns = [
        Column::rest(&name),
        Column::number("FAILS", 6).from(60),
        Column::text(" ID", 33).from(WIDE),
        Column::rest(" REASON").from(39),
    ];
    let row = |id: &Id| match model.dead.get(id) {
        Some(excerpt) => {
            let reason = format!(" {}", excerpt.reason).red();
            [excerpt.body.clone().into(), excerpt.failures.to_string().into(), format!(" {id}").dim(), reason]
        }
        None => [id.to_string().dim(), Span::default(), Span::default(), Span::default()],
    };
    table::draw(frame, area, columns, survey.newest_dead.iter().map(row));
    say_if(frame, area, survey.newest_dead.is_empty(), "none");
}

#[cfg(test)]
mod tests {
    use quoit::Store;
    use quoit::topic::TopicOptions;
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    #[test]
    fn figures_keep_to_their_columns() {
        let values = [0.0, 0.26, 0.99, 999.4, 999.5, 9996.0, 99_960.0, 999_600.0, 15.6e6, 2e9];
        assert_eq!(values.map(brief), ["0", "0.3", "1", "999", "1.00k", "10.0k", "100k", "1.00M", "15.6M", "2.00G"]);
        let spans = [250, 59_999, 200_000, 3_600_000, 90_000_000, 9_000_000_000].map(Duration::from_millis);
        assert_eq!(spans.map(age), ["250ms", "59.9s", "3m20s", "1h00m", "1d01h", "104d"]);
    }

    #[test]
    fn any_size_is_drawn_and_shows_the_selected_queue_if_it_can() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::options().capacity(16).heap(1024).create(dir.path().join("q")).unwrap();
        let queue = ["a", "b", "c", "語"].map(|name| store.create_queue(name).unwrap())[3].clone();
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
        (0..3).for_each(|_| _ = producer.push("語".repeat(50)).unwrap());
        consumer.take().unwrap().dead_letter("no").unwrap();
        let _held = consumer.take().unwrap();
        let topic = store.create_topic_with("語", TopicOptions::new().size(4096)).unwrap();
        ["a", "b", "語"].iter().for_each(|name| _ = topic.subscriber(name).unwrap());
        let mut model = Model::new(store, Default::default());
        (0..3).for_each(|_| model.refresh().unwrap());
        model.select(3).unwrap();
        for width in [0, 1, 2, 13, 14, 30, 39, 48, 59, 60, 72, 80, 120, 500] {
            for height in (0..40).chain([200]) {
                let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
                let drawn = terminal.draw(|frame| draw(frame, &model)).unwrap();
                let text: String = drawn.buffer.content.iter().map(|cell| cell.symbol()).collect();
                assert!(width < 13 || height < 2 || text.contains("> 語"), "{width}x{height}: {text}");
            }
        }
    }
}
