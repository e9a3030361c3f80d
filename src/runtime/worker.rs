//! One worker's loop. Panics are caught outside it, so that it compiles to what a hand-written one does.

use std::sync::Arc;
use std::time::Duration;

use super::failure::{Failure, Mishap};
use super::gate::{Gate, Mode};
use super::meter::{Meter, Sample};
use crate::api::{Consumer, Delivery, Envelope};
use crate::error::{Error, Result};

/// How often a supervised worker looks whether its closed queue has been reopened.
const REOPENING: Duration = Duration::from_millis(100);

pub(super) trait Handler: Send + 'static {
    /// Settles `job`. With an error or a panic it may leave it in `unsettled` instead, to be retried with a note.
    fn handle<'a>(&mut self, job: Delivery<'a>, unsettled: &mut Option<Delivery<'a>>) -> Result<(), Mishap>;
}

/// Finishes the messages that the user's function accepts.
pub(super) struct Finishing<F> {
    pub accept: Arc<F>,
    /// From this many failures on, a delivery is put where it outlives a panic, and so gets its text as a note.
    /// Doing that for every one would cost a quarter of the throughput.
    pub careful_from: u32,
}

impl<F: Fn(&Envelope<'_>) -> Result<(), Failure>> Finishing<F> {
    #[cold]
    #[inline(never)]
    fn carefully<'a>(&self, job: Delivery<'a>, unsettled: &mut Option<Delivery<'a>>) -> Result<(), Mishap> {
        (self.accept)(unsettled.insert(job)).map_err(Mishap::Error)?;
        Ok(unsettled.take().map_or(Ok(()), Delivery::finish)?)
    }
}

impl<F: Fn(&Envelope<'_>) -> Result<(), Failure> + Send + Sync + 'static> Handler for Finishing<F> {
    #[inline(always)]
    fn handle<'a>(&mut self, job: Delivery<'a>, unsettled: &mut Option<Delivery<'a>>) -> Result<(), Mishap> {
        if job.requeue_count() >= self.careful_from {
            return self.carefully(job.unshared(), unsettled);
        }
        match (self.accept)(&job) {
            Ok(()) => Ok(job.finish()?),
            Err(error) => {
                *unsettled = Some(job.unshared());
                Err(Mishap::Error(error))
            }
        }
    }
}

/// Leaves the settling to the user's function.
pub(super) struct Settling<F>(pub F);

impl<F: FnMut(Delivery<'_>) -> Result<(), Failure> + Send + 'static> Handler for Settling<F> {
    #[inline(always)]
    fn handle<'a>(&mut self, job: Delivery<'a>, _: &mut Option<Delivery<'a>>) -> Result<(), Mishap> {
        self.0(job).map_err(Mishap::Error)
    }
}

pub(super) struct Worker {
    pub number: usize,
    pub consumer: Consumer,
    pub gate: Arc<Gate>,
    pub meter: Arc<Meter>,
    pub is_supervised: bool,
}

impl Worker {
    pub fn run(&self, mut handler: impl Handler) -> Result<()> {
        loop {
            let (mode, mut unsettled, mut sample) = (self.gate.pass(self.number), None, None);
            if mode == Mode::Stop {
                return Ok(());
            }
            let served = Mishap::catch_panic(|| match mode {
                Mode::Drain => self.serve::<true>(&mut handler, &mut unsettled, &mut sample),
                _ => self.serve::<false>(&mut handler, &mut unsettled, &mut sample),
            });
            match served.and_then(|served| served) {
                Ok(Error::Stopped) => {}
                Ok(Error::Closed { .. }) if self.is_supervised => std::thread::sleep(REOPENING),
                Ok(Error::TimedOut | Error::Closed { .. }) => return Ok(()),
                Ok(error) => return Err(error),
                Err(mishap) => {
                    _ = unsettled.map(|job| job.retry(mishap.note()));
                    self.meter.count_mishap(&mishap);
                    _ = sample.map(|sample| sample.end(&self.meter));
                }
            }
        }
    }

    /// Handles messages until one goes wrong, or a take fails with the error that this returns.
    #[inline(never)]
    fn serve<'a, const DRAIN: bool>(
        &'a self,
        handler: &mut impl Handler,
        unsettled: &mut Option<Delivery<'a>>,
        sample: &mut Option<Sample>,
    ) -> Result<Error, Mishap> {
        let mut stride = 1;
        loop {
            for _ in 1..stride {
                match self.take::<DRAIN>() {
                    Ok(job) => handler.handle(job, unsettled)?,
                    Err(error) => return Ok(error),
                }
                self.meter.count_handled();
            }
            if let Some(error) = self.serve_timed::<DRAIN>(handler, unsettled, sample, stride)? {
                return Ok(error);
            }
            stride = sample.take().map_or(1, |sample| sample.end(&self.meter));
        }
    }

    /// The last message of a stride. Reading its queue time in the loop would force every delivery into memory.
    #[inline(never)]
    fn serve_timed<'a, const DRAIN: bool>(
        &'a self,
        handler: &mut impl Handler,
        unsettled: &mut Option<Delivery<'a>>,
        sample: &mut Option<Sample>,
        stride: u32,
    ) -> Result<Option<Error>, Mishap> {
        let job = match self.take::<DRAIN>() {
            Ok(job) => job,
            Err(error) => return Ok(Some(error)),
        };
        *sample = Some(Sample::start(&job, stride));
        handler.handle(job, unsettled)?;
        self.meter.count_handled();
        Ok(None)
    }

    #[inline(always)]
    fn take<const DRAIN: bool>(&self) -> Result<Delivery<'_>> {
        self.consumer.take_within(DRAIN.then_some(Duration::ZERO))
    }
}
