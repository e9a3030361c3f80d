#!/usr/bin/env python3
"""Lists the tests that did not run. With --strict, it fails if one of them is not excused below.

It reads a line for each from standard input: the test's name, a colon, a space and the cause.
"""

import sys

# The reasons, each with the tests that it excuses.
EXCUSED = {
    "it waits for a server's timers, so scripts/test-nats.sh runs it": [
        "faults::a_topic_keeps_its_order_when_a_cluster_loses_its_leader",
        "faults::all_arrives_in_order_when_a_full_stream_loses_its_leader",
        "groups::a_full_store_keeps_a_groups_order",
        "receiving::a_slow_worker_keeps_its_message",
        "receiving::no_normal_end_of_a_request_is_a_failure",
        "receiving::only_so_many_are_taken_ahead",
        "setup::a_domain_is_reached_through_a_leaf_node",
        "topics::a_killed_sender_goes_on_from_what_the_stream_confirmed",
        "topics::two_topics_share_a_stream_and_each_keeps_its_order",
    ],
    "it needs a newer server than Debian 12's, so scripts/test-nats.sh runs it": [
        "topics::a_small_record_does_not_pass_a_large_one_that_was_refused",
    ],
    "it is a soak, which runs with QUOIT_LONG=1": [
        "test_no_message_is_lost_in_a_storm_of_kills",
        "test_no_task_is_lost_in_a_storm_of_kills",
    ],
    "it is no test, but writes the stored files of a new format": ["making::make_the_stored_file"],
    "it runs once that script has built its tool, which takes minutes": ["scripts/check-semver.sh"],
}


def main() -> int:
    """Prints each skipped test with its reason."""
    reasons = {name: reason for reason, names in EXCUSED.items() for name in names}
    unexcused = 0
    for line in sorted(set(sys.stdin.read().splitlines())):
        name, _, cause = line.partition(": ")
        print(f"{name}: {reasons[name]}" if name in reasons else f"NOT TESTED: {name}: {cause}")
        unexcused += name not in reasons
    return int(unexcused > 0 and sys.argv[1:] == ["--strict"])


if __name__ == "__main__":
    sys.exit(main())
