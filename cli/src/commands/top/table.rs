//! Tables that leave out columns, rather than cut numbers, when the terminal is narrow.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use crate::terminal::preview;

#[derive(Clone, Copy, Debug)]
pub struct Column<'a> {
    title: &'a str,
    width: Constraint,
    is_number: bool,
    /// The narrowest table that has it.
    from: u16,
}

impl<'a> Column<'a> {
    pub fn number(title: &'a str, width: u16) -> Self {
        Self { is_number: true, ..Self::text(title, width) }
    }

    pub fn text(title: &'a str, width: u16) -> Self {
        Self { title, width: Constraint::Length(width), is_number: false, from: 0 }
    }

    /// Text that gets a share of what the other columns leave.
    pub fn rest(title: &'a str) -> Self {
        Self { width: Constraint::Fill(1), ..Self::text(title, 0) }
    }

    /// Only in a table that is at least this wide.
    pub fn from(self, from: u16) -> Self {
        Self { from, ..self }
    }
}

/// Draws a heading, and as many of `rows` as fit.
pub fn draw<'a, const N: usize>(
    frame: &mut Frame<'_>,
    area: Rect,
    columns: [Column<'a>; N],
    rows: impl Iterator<Item = [Span<'a>; N]>,
) {
    let is_shown = |column: &Column<'_>| area.width >= column.from;
    let widths = columns.iter().filter(|column| is_shown(column)).map(|column| column.width);
    let places = Layout::horizontal(widths).spacing(1).split(area);
    frame.buffer_mut().set_style(Rect { height: area.height.min(1), ..area }, Style::new().reversed());
    let heading = columns.map(|column| column.title.bold());
    for (line, cells) in area.rows().zip(std::iter::once(heading).chain(rows)) {
        let cells = columns.iter().zip(cells).filter(|(column, _)| is_shown(column));
        for ((column, cell), place) in cells.zip(places.iter()) {
            let text = Line::from(Span::styled(preview(&*cell.content, place.width.into()), cell.style));
            let text = if column.is_number { text.right_aligned() } else { text };
            frame.render_widget(text, Rect { y: line.y, height: 1, ..*place });
        }
    }
}
