//! The demo's messages. Each follows from its number, so a worker can verify every byte.

/// The longest body.
const LARGEST: usize = 64 << 10;
/// Bodies start at this many different places in the noise.
const STARTS: usize = 4096;
/// A body starts with the message's number.
const NUMBER: usize = size_of::<u64>();

pub const SIZES: &str = "16 B to 64 KiB";

/// Makes and verifies bodies.
#[derive(Debug)]
pub struct Workload {
    noise: Vec<u8>,
}

/// One message.
#[derive(Debug)]
pub struct Job<'a> {
    number: u64,
    pub priority: u8,
    filler: &'a [u8],
}

impl Workload {
    pub fn new() -> Self {
        let mut noise = vec![0; STARTS + LARGEST];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        Self { noise }
    }

    /// Most bodies fit in a slot, one in 16 needs the heap, and one in 2,048 is large.
    #[inline]
    pub fn job(&self, number: u64) -> Job<'_> {
        let dice = fastrand::Rng::with_seed(number).u64(..) as usize;
        let (class, size, start, priority) = (dice & 2047, dice >> 11 & 0xffff, dice >> 27 & 0xffff, dice >> 43);
        let len = match class {
            0 => LARGEST - size % (LARGEST - 2048),
            1..128 => 193 + size % 1856,
            _ => 16 + size % 177,
        };
        Job { number, priority: 1 + (priority % 10) as u8, filler: &self.noise[start % STARTS..][..len - NUMBER] }
    }

    /// The number of the message with this body and priority, if they are whole.
    #[inline]
    pub fn verify(&self, body: &[u8], priority: u8) -> Option<u64> {
        let (number, filler) = body.split_first_chunk()?;
        let job = self.job(u64::from_le_bytes(*number));
        (job.filler == filler && job.priority == priority).then_some(job.number)
    }
}

impl Job<'_> {
    #[inline]
    pub fn size(&self) -> usize {
        NUMBER + self.filler.len()
    }

    #[inline]
    pub fn write(&self, body: &mut [u8]) {
        body[..NUMBER].copy_from_slice(&self.number.to_le_bytes());
        body[NUMBER..].copy_from_slice(self.filler);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_to_a_body_is_noticed() {
        let workload = Workload::new();
        for number in 0..200 {
            let job = workload.job(number);
            let mut body = vec![0; job.size()];
            job.write(&mut body);
            assert_eq!(workload.verify(&body, job.priority), Some(number));
            assert_eq!(workload.verify(&body, job.priority % 10 + 1), None);
            assert_eq!(workload.verify(&body[..body.len() - 1], job.priority), None);
            for at in 0..body.len().min(300) {
                body[at] ^= 1;
                assert_eq!(workload.verify(&body, job.priority), None);
                body[at] ^= 1;
            }
        }
    }
}
