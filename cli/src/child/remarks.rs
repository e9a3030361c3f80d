//! What a command says on standard error: its progress, and its complaint.

use quoit::limits;

/// A line that starts with this is a progress text.
const MARK: &[u8] = b"quoit-progress:";
/// Bytes kept from the start of a line: a few more than a progress text has, so that it is cut between characters.
const LINE: usize = MARK.len() + limits::PROGRESS + 8;
/// Bytes kept from the end of the other lines. They fit in a note even if each must be replaced by three.
const COMPLAINT: usize = 1024;

#[derive(Debug, Default)]
pub struct Remarks {
    /// The start of the line that has not ended.
    line: Vec<u8>,
    complaint: Vec<u8>,
    /// The latest progress text, until it is taken.
    pub progress: Option<String>,
}

impl Remarks {
    /// Takes in the next bytes, which may stop anywhere.
    pub fn hear(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let before = self.line.len();
            self.line.extend_from_slice(&piece[..piece.len().min(LINE - before)]);
            if !self.line.starts_with(MARK) {
                self.complaint.extend_from_slice(piece);
            } else if before < MARK.len() {
                // It could not yet be told from a complaint.
                self.complaint.truncate(self.complaint.len() - before);
            }
            if piece.ends_with(b"\n") {
                if let Some(text) = self.line.strip_prefix(MARK) {
                    self.progress = Some(String::from_utf8_lossy(text).trim().into());
                }
                self.line.clear();
            }
        }
        self.complaint.drain(..self.complaint.len().saturating_sub(COMPLAINT));
    }

    /// The end of what is not progress.
    pub fn complaint(&self) -> String {
        // The cut may have fallen inside a character.
        let start = self.complaint.iter().take(3).take_while(|&byte| byte & 0xc0 == 0x80).count();
        String::from_utf8_lossy(&self.complaint[start..]).trim().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_told_from_complaints_however_it_is_cut() {
        let long = "é".repeat(900);
        let text = format!("quoit\nquoit-progress: {long}\nnot quoit-progress: 1\nquoit-progress: 2 of 3\r\nlast");
        for size in [1, 2, 7, 16, 5000] {
            let mut remarks = Remarks::default();
            text.as_bytes().chunks(size).for_each(|chunk| remarks.hear(chunk));
            assert_eq!(remarks.progress.as_deref(), Some("2 of 3"));
            assert_eq!(remarks.complaint(), "quoit\nnot quoit-progress: 1\nlast");
        }
    }
}
