//! One worker's loop. Panics are caught outside it, so that it compiles to what a hand-written one does.

use std::sync::Arc;
use std::time::Duration;

use super::failure::{Failure, Mishap};
use super::gate::{Gate, Mode};
use super::meter::{Meter, Sample};
use crate::api::{Consumer, Delivery, Envelope};
use crate::error::{Error, Result};

pub(super) trait Handler: Send + 'static {
    /// Settles `job`. With an error or a panic it may leave it in `unsettled` instead, to be failed with a note.
    fn handle<'a>(&mut self, job: Delivery<'a>, unsettled: &mut Option<Delivery<'a>>) -> Result<(), Mishap>;
}

/// Finishes the messages that the user's function accepts.
pub(super) struct Finishing<F>(pub Arc<F>);

/// Moves a delivery that is still here out of the way of an early return or an unwinding.
struct Rescue<'a, 'b> {
    job: Option<Delivery<'a>>,
    to: &'b mut Option<Delivery<'a>>,
}

impl Drop for Rescue<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(job) = self.job.take() {
            *self.to = Some(job);
        }
    }
}

impl<F: Fn(&Envelope<'_>) -> Result<(), Failure> + Send + Sync + 'static> Handler for Finishing<F> {
    #[inline(always)]
    fn handle<'a>(&mut self, job: Delivery<'a>, unsettled: &mut Option<Delivery<'a>>) -> Result<(), Mishap> {
        let mut held = Rescue { job: Some(job), to: unsettled };
        if let Some(job) = &held.job {
            self.0(job).map_err(Mishap::Error)?;
        }
        if let Some(job) = held.job.take() {
            job.finish()?;
        }
        Ok(())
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
                Ok(Error::TimedOut) => return Ok(()),
                Ok(error) => return Err(error),
                Err(mishap) => {
                    _ = unsettled.map(|job| job.fail_with(&mishap.note()));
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
        let (consumer, meter) = (&self.consumer, &*self.meter);
        let mut stride = 1;
        loop {
            // The last message of each stride is timed.
            for left in (0..stride).rev() {
                let job = match if DRAIN { consumer.take_timeout(Duration::ZERO) } else { consumer.take() } {
                    Ok(job) => job,
                    Err(error) => return Ok(error),
                };
                if left == 0 {
                    *sample = Some(Sample::start(job.queue_timestamp(), stride));
                }
                handler.handle(job, unsettled)?;
                meter.count_handled();
            }
            stride = sample.take().map_or(1, |sample| sample.end(meter));
        }
    }
}
