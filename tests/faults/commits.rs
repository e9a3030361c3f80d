//! A commit that is killed half way.

use quoit::{QueueOptions, Store, Transaction};

use crate::support::*;

const OUTPUTS: usize = 40_000;

#[test]
fn the_outputs_of_a_large_commit_keep_their_order_through_a_kill() {
    let (scratch, queue) = fresh_with(Store::options().capacity(OUTPUTS + 100).heap(0), QueueOptions::new());
    let out = queue.store().create_queue("out").unwrap();
    push_all(&queue, ["input"]);
    let mut committer = spawn(&scratch.path, |path| {
        let queue = open(path);
        let (out, consumer) = (queue.store().queue("out").unwrap(), queue.consumer("c").unwrap());
        // One commit moves the consumer's cursor, so that the next one's outputs wrap round the end of the store.
        for count in [OUTPUTS / 2, OUTPUTS] {
            let mut transaction = Transaction::new();
            (0..count).for_each(|n| _ = transaction.push(&out, n.to_string()));
            take(&consumer).commit(transaction.forward(&queue)).unwrap();
            if count < OUTPUTS {
                out.remove_all().unwrap();
                say("emptied");
                hear();
            }
        }
        linger("done");
    });
    committer.expect("emptied");
    let watcher = out.consumer("c").unwrap().idle(quoit::Idle::Yield);
    assert!(watcher.try_take().unwrap().is_none());
    committer.tell("go");
    let first = take(&watcher);
    committer.kill();
    first.release().unwrap();
    eventually("the commit is rolled forward", || out.stats().unwrap().ready == OUTPUTS);
    assert!(drain(&out).into_iter().eq((0..OUTPUTS).map(|n| n.to_string())), "they are out of order");
}
