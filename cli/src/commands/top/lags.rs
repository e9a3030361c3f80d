//! What the dashboard knows of the topics: who lags, and how fast each moves.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use quoit::topic::SubscriberStats;

use crate::topics::TopicRow;

/// A subscriber, or a topic that has none.
#[derive(Debug)]
pub struct Lag {
    pub topic: String,
    /// The records that the topic keeps.
    pub kept: u64,
    pub subscriber: Option<SubscriberStats>,
    /// Records a second, once it has been seen twice.
    pub published: Option<f64>,
    pub committed: Option<f64>,
    next_offset: u64,
}

/// The rows for `topics`, which were surveyed a `span` after `before`. The one that lags most is first.
pub fn after(before: &[Lag], topics: &[TopicRow], span: Duration) -> Vec<Lag> {
    let ends: HashMap<_, _> = before.iter().map(|lag| (&*lag.topic, lag.next_offset)).collect();
    let offsets: HashMap<_, _> = before
        .iter()
        .filter_map(|lag| lag.subscriber.as_ref().map(|each| ((&*lag.topic, &*each.name), each.offset)))
        .collect();
    let rate = |then: Option<&u64>, now: u64| then.map(|&then| now.saturating_sub(then) as f64 / span.as_secs_f64());
    let mut lags = Vec::new();
    for row @ TopicRow { topic, stats } in topics {
        let subscribers = stats.subscribers.iter().map(Some).chain(stats.subscribers.is_empty().then_some(None));
        lags.extend(subscribers.map(|subscriber| Lag {
            topic: topic.name().into(),
            kept: row.records(),
            subscriber: subscriber.cloned(),
            published: rate(ends.get(topic.name()), stats.next_offset),
            committed: subscriber.and_then(|each| rate(offsets.get(&(topic.name(), &*each.name)), each.offset)),
            next_offset: stats.next_offset,
        }));
    }
    lags.sort_by_key(|lag| Reverse(lag.subscriber.as_ref().map(|subscriber| subscriber.lag)));
    lags
}

#[cfg(test)]
mod tests {
    use quoit::Store;
    use quoit::topic::TopicOptions;

    use super::*;
    use crate::topics::Scope;

    #[test]
    fn the_slowest_comes_first_and_rates_follow_the_offsets() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::options().capacity(16).heap(1024).create(dir.path().join("q")).unwrap();
        let [_, topic] = ["a", "b"].map(|name| store.create_topic_with(name, TopicOptions::new().size(4096)).unwrap());
        let [mut fast, _slow] = ["fast", "slow"].map(|name| topic.subscriber(name).unwrap());
        let survey = |before: &[Lag]| after(before, &Scope::default().topics(&store).unwrap(), Duration::from_secs(2));

        let before = survey(&[]);
        topic.publisher().unwrap().publish_batch(["x"; 10], &mut Vec::new()).unwrap();
        fast.read_batch(4).unwrap();
        fast.commit().unwrap();
        let brief = |lag: Lag| (lag.subscriber.map(|each| each.lag), lag.published.unwrap(), lag.committed);
        let rows: Vec<_> = survey(&before).into_iter().map(brief).collect();
        assert_eq!(rows, [(Some(10), 5.0, Some(0.0)), (Some(6), 5.0, Some(2.0)), (None, 0.0, None)]);
    }
}
