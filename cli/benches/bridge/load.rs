//! The messages that both sides carry.

use anyhow::{Result, ensure};

#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub size: usize,
    pub count: usize,
}

impl Load {
    /// Each starts with its number.
    pub fn bodies(self) -> impl Iterator<Item = Vec<u8>> {
        (0..self.count as u64).map(move |number| {
            let mut body = vec![b'x'; self.size];
            body[..8].copy_from_slice(&number.to_le_bytes());
            body
        })
    }

    /// Fails unless `body` is the one with this number.
    pub fn check(self, number: usize, body: &[u8]) -> Result<()> {
        let expected = body.len() == self.size && body.starts_with(&(number as u64).to_le_bytes());
        ensure!(expected, "message {number} is lost, repeated or out of order");
        Ok(())
    }
}
