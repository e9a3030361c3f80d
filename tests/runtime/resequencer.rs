use std::num::NonZero;
use std::time::{Duration, Instant};

use quoit::Turn::{Gap, Item};
use quoit::{Refused, Resequencer, Turn};

fn patient(start: i64) -> Resequencer<i64> {
    Resequencer::new(start).gap_timeout(Duration::MAX)
}

fn feed(order: &mut Resequencer<i64>, numbers: &[i64]) -> Vec<Turn<i64>> {
    let mut out = Vec::new();
    for &number in numbers {
        order.push(number, number).unwrap();
        out.extend(std::iter::from_fn(|| order.pop()));
    }
    out
}

#[test]
fn two_three_one_leave_as_one_two_three() {
    let mut order = patient(1);
    assert_eq!(feed(&mut order, &[2, 3]), []);
    assert_eq!(feed(&mut order, &[1]), [Item(1), Item(2), Item(3)]);
    assert_eq!(order.patience(), None);
}

#[test]
fn any_shuffle_that_fits_comes_out_sorted() {
    for (seed, increment) in [(1, 1), (2, 10), (3, -7)] {
        let sorted: Vec<i64> = (0..500).map(|place| 100 + place * increment).collect();
        let mut shuffled = sorted.clone();
        fastrand::Rng::with_seed(seed).shuffle(&mut shuffled);
        let mut order = patient(100).increment(NonZero::new(increment).unwrap());
        assert_eq!(feed(&mut order, &shuffled), Vec::from_iter(sorted.into_iter().map(Item)));
    }
}

#[test]
fn a_full_buffer_gives_up_the_gap() {
    let mut order = patient(1).capacity(2);
    assert_eq!(feed(&mut order, &[3, 6]), [Gap { first: 1, count: 2 }, Item(3)]);
    order.push(7, 7).unwrap();
    assert_eq!(order.push(8, 8), Err(Refused::Full(8)));
    assert_eq!(order.len(), 2);
}

#[test]
fn a_gap_is_given_up_after_the_time_out() {
    let (timeout, start) = (Duration::from_millis(40), Instant::now());
    let mut order = Resequencer::new(1).gap_timeout(timeout);
    let mut out = feed(&mut order, &[2, 4]);
    while let Some(patience) = order.patience() {
        std::thread::sleep(patience / 2);
        out.extend(order.pop().inspect(|_| assert!(start.elapsed() >= timeout)));
    }
    assert_eq!(out, [Gap { first: 1, count: 1 }, Item(2), Gap { first: 3, count: 1 }, Item(4)]);
    assert_eq!(order.push(1, 1), Err(Refused::Late(1)));
}

#[test]
fn strays_are_given_back() {
    let mut order = patient(10).increment(NonZero::new(10).unwrap());
    feed(&mut order, &[10, 30]);
    assert_eq!(order.push(10, 0), Err(Refused::Late(0)));
    assert_eq!(order.push(0, 0), Err(Refused::Late(0)));
    assert_eq!(order.push(30, 0), Err(Refused::Duplicate(0)));
    assert_eq!(order.push(25, 0), Err(Refused::OutOfStep(0)));
}

#[test]
fn the_ends_of_the_range_do_not_overflow() {
    let mut order = patient(i64::MIN).capacity(1);
    let gap = Gap { first: i64::MIN + 1, count: u64::MAX - 1 };
    assert_eq!(feed(&mut order, &[i64::MIN, i64::MAX]), [Item(i64::MIN), gap, Item(i64::MAX)]);
    assert_eq!(order.push(i64::MAX, 0), Err(Refused::Late(0)));
}
