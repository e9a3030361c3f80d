//! Aeron IPC, through its C client and its C media driver: an exclusive publication for each lane, and a
//! subscription for each receiver.

mod client;
mod driver;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::rc::Rc;

use anyhow::{Result, anyhow, bail};
use quoit_bench::{Contender, Lane, Receiver, Sender, Wait};
use rusteron_media_driver::bindings::*;

use self::client::Client;
use self::driver::Driver;

/// The driver's directory, within the sample's.
const DIRECTORY: &CStr = c"aeron";
/// A 64-byte body and its header.
const FRAME: usize = 96;

/// Half a term may be unread, so this is the shortest term that holds as many messages as the case asks for.
fn term_length(lane: Lane) -> usize {
    (2 * lane.case.capacity * FRAME).next_power_of_two()
}

#[cold]
fn last_error() -> anyhow::Error {
    // SAFETY: it gives this thread's last message, which ends in a zero byte, and is copied before any other call.
    anyhow!("Aeron: {}", unsafe { CStr::from_ptr(aeron_errmsg()) }.to_string_lossy().trim())
}

#[inline(always)]
fn check(result: c_int) -> Result<c_int> {
    if result < 0 { Err(last_error()) } else { Ok(result) }
}

/// The first publisher runs the driver, or else the subscriber does, of which there must then be only one.
pub struct Aeron<const PUBLISHER_DRIVES: bool>;

impl<const PUBLISHER_DRIVES: bool> Contender for Aeron<PUBLISHER_DRIVES> {
    fn create(lane: Lane) -> Result<impl Sized> {
        (PUBLISHER_DRIVES && lane.number == 0).then(|| Driver::start(term_length(lane))).transpose()
    }

    fn receiver(lane: Lane) -> Result<impl Receiver> {
        let driver = (!PUBLISHER_DRIVES).then(|| Driver::start(term_length(lane))).transpose()?;
        let client = Client::connect()?;
        let subscription = client.subscribe(lane.number.try_into()?)?;
        Ok(Subscriber { client, subscription, image: null_mut(), duty: Duty::new(lane, driver), wait: lane.case.wait })
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        let client = Client::connect()?;
        let publication = client.publish(lane.number.try_into()?)?;
        Ok(Publisher { _client: client, publication, duty: Duty::new(lane, Driver::here()), wait: lane.case.wait })
    }
}

/// An end's part in running the driver, if it has one: at its start, and after each step of messages.
struct Duty {
    driver: Option<Rc<Driver>>,
    /// The messages that free enough room for the driver to act, which is an eighth of what may be unread.
    step: usize,
    /// Messages since it last ran.
    passed: usize,
}

impl Duty {
    fn new(lane: Lane, driver: Option<Rc<Driver>>) -> Self {
        let step = term_length(lane) / 2 / 8 / FRAME + 1;
        Self { driver, step, passed: step }
    }

    /// Runs the driver, and says whether it had anything to do.
    #[inline(never)]
    fn run(&mut self) -> Result<bool> {
        self.passed = 0;
        self.driver.as_ref().map_or(Ok(false), |driver| driver.work())
    }

    #[inline(always)]
    fn run_if_due(&mut self) -> Result<()> {
        if self.passed >= self.step {
            self.run()?;
        }
        Ok(())
    }
}

struct Publisher {
    _client: Client,
    publication: *mut aeron_exclusive_publication_t,
    duty: Duty,
    wait: Wait,
}

impl Publisher {
    #[cold]
    fn refused(&mut self, why: i64) -> Result<()> {
        match why as i32 {
            // It has turned to the next term.
            AERON_PUBLICATION_ADMIN_ACTION => {}
            AERON_PUBLICATION_BACK_PRESSURED | AERON_PUBLICATION_NOT_CONNECTED => {
                if !self.duty.run()? {
                    self.wait.pause();
                }
            }
            AERON_PUBLICATION_ERROR => return Err(last_error()),
            _ => bail!("Aeron refused a claim with code {why}"),
        }
        Ok(())
    }

    #[inline(always)]
    fn publish(&mut self, length: usize, write: impl FnOnce(&mut [u8])) -> Result<()> {
        let mut claim = aeron_buffer_claim_t { frame_header: null_mut(), data: null_mut(), length: 0 };
        // SAFETY: the publication lives as long as its client, and only this thread uses it.
        while let why @ ..0 = unsafe { aeron_exclusive_publication_try_claim(self.publication, length, &mut claim) } {
            self.refused(why)?;
        }
        // SAFETY: the claim is `length` mapped bytes, which nobody else touches until it is committed.
        unsafe {
            write(std::slice::from_raw_parts_mut(claim.data, length));
            aeron_buffer_claim_commit(&mut claim);
        }
        // The driver runs while the message is on its way.
        self.duty.passed += 1;
        self.duty.run_if_due()
    }
}

impl Sender for Publisher {
    fn send(&mut self, body: &[u8], _: u8) -> Result<()> {
        self.publish(body.len(), |room| room.copy_from_slice(body))
    }

    #[inline(always)]
    fn write_and_send(&mut self, buffer: &mut [u8], _: u8, write: impl FnOnce(&mut [u8])) -> Result<()> {
        self.publish(buffer.len(), write)
    }
}

struct Subscriber {
    client: Client,
    subscription: *mut aeron_subscription_t,
    /// The publisher's log. It is null until `connect`.
    image: *mut aeron_image_t,
    duty: Duty,
    wait: Wait,
}

impl Subscriber {
    /// Waits for messages, and shows up to `most` of them to `read`, in place.
    #[inline(always)]
    fn poll<F: FnMut(&[u8])>(&mut self, most: usize, mut read: F) -> Result<()> {
        unsafe extern "C-unwind" fn handle<F: FnMut(&[u8])>(
            read: *mut c_void,
            body: *const u8,
            length: usize,
            _: *mut aeron_header_t,
        ) {
            // SAFETY: `read` is the `F` below. The body stays as it is until the poll has returned.
            unsafe { (*read.cast::<F>())(std::slice::from_raw_parts(body, length)) }
        }
        self.duty.run_if_due()?;
        loop {
            // SAFETY: the image is held until `self` is dropped, a null one is refused, and `read` outlives the call.
            match check(unsafe { aeron_image_poll(self.image, Some(handle::<F>), (&raw mut read).cast(), most) })? {
                0 => self.wait.pause(),
                count => {
                    self.duty.passed += count as usize;
                    return Ok(());
                }
            }
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        if !self.image.is_null() {
            // SAFETY: the client is still open, and the image is not used again.
            unsafe { aeron_subscription_image_release(self.subscription, self.image) };
        }
    }
}

impl Receiver for Subscriber {
    fn connect(&mut self) -> Result<()> {
        // SAFETY: the subscription is this client's.
        self.image = unsafe { self.client.image(self.subscription) }?;
        Ok(())
    }

    #[inline(always)]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool> {
        let (mut read, mut more) = (Some(read), false);
        self.poll(1, |body| more = read.take().is_some_and(|read| read(body)))?;
        Ok(more)
    }

    /// It handles up to a step of messages in a poll, and only then says so to the driver.
    #[inline(always)]
    fn receive_all(&mut self, mut read: impl FnMut(&[u8]) -> bool) -> Result<()> {
        let mut more = true;
        while more {
            self.poll(self.duty.step, |body| more &= read(body))?;
        }
        Ok(())
    }
}
