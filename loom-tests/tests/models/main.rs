//! Models of the shipped engine. Each must hold as it is, and fail with each flaw that is listed for it.

mod heap;
mod hints;
mod linking;
mod litmus;
mod moving;
mod parking;
mod pins;
mod results;
mod room;
mod sleeping;
mod solo;

/// The letters of `text`, sorted.
fn sorted(text: &str) -> String {
    let mut letters: Vec<char> = text.chars().collect();
    letters.sort_unstable();
    letters.into_iter().collect()
}
