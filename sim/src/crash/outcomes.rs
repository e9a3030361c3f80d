//! Asking by id what has become of a message, and checking the answer against the ledger.

use quoit::engine::ops::kept::Report;
use quoit::engine::ops::pin::Conclusion;
use quoit::format::word::{Ending, State};

use super::client::ledger;
use super::ledger::{Ledger, Message};
use super::machine::{Sim, require};

/// Asks about a message, and says whether there was an answer.
pub fn ask(sim: &Sim<'_>, number: usize) -> bool {
    let Some((id, was)) = ledger(sim).messages.get(number).and_then(|found| Some((found.id?, found.clone()))) else {
        return false;
    };
    let is_held = |message: &Message| matches!(message.state, State::Held { .. });
    let shown = if is_held(&was) { ledger(sim).turns[was.turn].shown } else { 0 };
    let report = sim.kept().report(id);
    let ledger = ledger(sim);
    let message = &ledger.messages[number];
    let stays_held = is_held(&was) && is_held(message) && was.turn == message.turn;
    let is_right = match &report {
        None => {
            let may_be_forgotten = message.kept_until.is_none_or(|end| end <= sim.mem.machine.wall.get());
            let is_absent = was.state.queue().is_none() && was.ending.is_none();
            is_absent || (message.ending.is_some() && may_be_forgotten)
        }
        Some(Report::Waiting) => was.ending.is_none() && !stays_held,
        Some(Report::Running(None)) if stays_held => shown == 0,
        Some(Report::Running(None)) => was.ending.is_none() || was.state.result_owed_by().is_some(),
        Some(Report::Running(Some(text))) => is_holders(&ledger, number, (&was, shown), text),
        Some(Report::Concluded(Conclusion::Dead(..))) => was.ending.is_none() && !stays_held,
        Some(Report::Concluded(Conclusion::Ended(Ending::Unstored, _))) => {
            message.ending == Some(Ending::Finished) && message.may_lack_result
        }
        Some(Report::Concluded(Conclusion::Ended(ending, result))) => {
            let own = message.ending.map(|own| if own == Ending::Dropped { Ending::Removed } else { own });
            own == Some(*ending) && *result == message.result
        }
    };
    require!(
        is_right,
        "message {number} is {:?} after {:?}, and is reported as {report:?}",
        message.state,
        message.ending
    );
    report.is_some()
}

/// Whether `text` is from a delivery that was not over when the message `was` so, and is no older than the one `shown` then.
fn is_holders(ledger: &Ledger, number: usize, (was, shown): (&Message, usize), text: &Vec<u8>) -> bool {
    ledger.turns.iter().enumerate().filter(|found| found.1.message == number).any(|(index, turn)| {
        let was_held = index == was.turn && matches!(was.state, State::Held { .. });
        let is_later = index > was.turn || (index == 0 && was.deliveries == 0);
        if was_held {
            turn.texts[shown.saturating_sub(1)..].contains(text)
        } else {
            is_later && turn.texts.contains(text)
        }
    })
}

/// Asks about every message, with nothing under way, in a store that has ever kept results.
pub fn ask_all(sim: &Sim<'_>) {
    let count = Some(ledger(sim)).filter(|ledger| ledger.keeps_results()).map_or(0, |ledger| ledger.messages.len());
    for number in 0..count {
        sim.mem.renew_budget();
        ask(sim, number);
    }
}
