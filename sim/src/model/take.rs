//! Every way to take.

use std::time::Duration;

use quoit::{Consumer, Delivery, Envelope, Error, Id, Outcome, State};

use super::reference::Life;
use super::session::{CONSUMERS, Claim, Contract, Session};

impl Session<'_, '_> {
    /// What the consumer in `seat` must get next: a message, nothing, or the error for its cap.
    /// A batch that has begun passes over a queue whose first message has failed before.
    /// Where there is a choice, the id of what it `got` decides.
    fn expect_take(&mut self, seat: usize, in_batch: bool, got: Option<Id>) -> Result<Option<usize>, ()> {
        let (contract, model) = (&mut self.contracts[seat], &*self.model);
        if contract.cap.is_some_and(|cap| self.unsettled[contract.number] >= cap) {
            return Err(());
        }
        let count = contract.queues.len();
        let found = (contract.turn..contract.turn + count).find_map(|turn| {
            let queue = Some(contract.queues[turn % count]).filter(|&queue| !contract.deleted[queue])?;
            let heads = model.heads(queue, &model.takeable(queue, &contract.sieve));
            let stops = |&index: &usize| in_batch && model.records[index].failures != 0;
            // A batch may also stop at one that waits for its group, unless a taker has set that aside.
            let waiting = model.listing(queue, State::Ready, &contract.sieve).into_iter();
            let may_stop = || heads.iter().any(stops) || waiting.filter(stops).any(|index| model.must_wait(index));
            let chosen = heads.iter().find(|&head| Some(model.records[*head].id) == got && !stops(head));
            Some((turn, *chosen.or_else(|| heads.first().filter(|_| !may_stop()))?))
        });
        Ok(found.map(|(turn, index)| {
            contract.turn = (turn + 1) % count;
            index
        }))
    }

    /// Checks the store's answer to a take, and returns what was taken.
    fn judge_take<T: std::fmt::Debug>(
        &mut self,
        seat: usize,
        taken: Result<Option<T>, Error>,
        id: impl Fn(&T) -> Id,
    ) -> Option<(T, usize)> {
        let Contract { number, queues, deleted, .. } = &self.contracts[seat];
        let is_deleted = queues.iter().any(|&queue| deleted[queue]);
        let has_drained = !is_deleted && queues.iter().all(|&queue| self.model.has_drained(queue, *number));
        let got = taken.as_ref().ok().and_then(Option::as_ref).map(id);
        match (taken, self.expect_take(seat, false, got)) {
            (Ok(Some(taken)), Ok(Some(index))) => Some((taken, index)),
            (Ok(None) | Err(Error::TimedOut), Ok(None)) if !is_deleted && !has_drained => None,
            (Err(Error::Deleted { .. }), Ok(None)) if is_deleted => None,
            (Err(Error::Closed { .. }), Ok(None)) if has_drained => None,
            (Err(Error::InFlightCap { .. }), Err(())) => None,
            (taken, expected) => {
                let expected = expected.map(|index| index.map(|index| &self.model.records[index]));
                panic!("{:?} got {taken:?}, and not {expected:?}", self.contracts[seat])
            }
        }
    }

    fn record_take(&mut self, seat: usize, index: usize, found: &Envelope<'_>) -> Claim {
        let claim = Claim { index, consumer: self.contracts[seat].number, stamp: self.model.stamp() };
        let record = &mut self.model.records[index];
        (record.life, record.progress) = (Life::InFlight(claim.consumer, claim.stamp), None);
        record.require(found);
        record.users += 1;
        self.unsettled[claim.consumer] += 1;
        claim
    }

    pub fn take<'c>(&mut self, consumers: &'c [Consumer]) -> Option<(Delivery<'c>, Claim)> {
        let seat = self.input.below(CONSUMERS);
        let taken = match self.input.below(2) {
            0 => consumers[seat].try_take(),
            _ => consumers[seat].take_timeout(Duration::ZERO).map(Some),
        };
        let (job, index) = self.judge_take(seat, taken, |job| job.id())?;
        let claim = self.record_take(seat, index, &job);
        Some((job, claim))
    }

    pub fn take_untracked(&mut self, consumers: &[Consumer]) {
        let seat = self.input.below(CONSUMERS);
        let Some((copy, index)) = self.judge_take(seat, consumers[seat].try_take_untracked(), Envelope::id) else {
            return;
        };
        let claim = self.record_take(seat, index, &copy);
        self.end_claim(claim);
        self.model.end(index, Outcome::Finished(Vec::new()));
    }

    pub fn take_batch<'c>(&mut self, consumers: &'c [Consumer], held: &mut Vec<(Delivery<'c>, Claim)>) {
        let (seat, limit, mut batch) = (self.input.below(CONSUMERS), 1 + self.input.below(5), Vec::new());
        let count = consumers[seat].try_take_batch(limit, &mut batch);
        assert!(batch.len() <= limit && *count.as_ref().unwrap_or(&0) == batch.len());
        let mut jobs = batch.into_iter();
        let mut next = self.judge_take(seat, count.map(|_| jobs.next()), |job| job.id());
        let mut room = if next.as_ref().is_some_and(|first| first.0.requeue_count() != 0) { 1 } else { limit };
        while let Some((job, index)) = next {
            let claim = self.record_take(seat, index, &job);
            held.push((job, claim));
            room -= 1;
            let found = jobs.next();
            let got = found.as_ref().map(|job| job.id());
            let expected = if room == 0 { None } else { self.expect_take(seat, true, got).ok().flatten() };
            assert_eq!(found.is_some(), expected.is_some(), "a batch went on with {found:?}");
            next = found.zip(expected);
        }
    }

    /// Forgets a delivery that has been settled.
    pub fn end_claim(&mut self, claim: Claim) {
        self.unsettled[claim.consumer] -= 1;
        self.model.records[claim.index].users -= 1;
    }

    pub fn holds(&self, claim: Claim) -> bool {
        self.model.records[claim.index].life == Life::InFlight(claim.consumer, claim.stamp)
    }
}
