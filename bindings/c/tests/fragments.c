// Runs the fragments of the manual, which test.sh has put in fragments.inc, with the variables that they assume.

#include "support.h"

#include <pthread.h>

#define check OK

static void *work(void *unused) {
    quoit_delivery job = take("pay");
    OK(quoit_finish(consumer, &job));
    return unused;
}

static void the_manuals_fragments(void) {
    quoit_id id;
    quoit_ticket *ticket;
    quoit_topic *topic;
    quoit_publisher *publisher;
    quoit_subscriber *subscriber;
    quoit_queue *logs;
    pthread_t worker;
    OK(quoit_store_create_queue(store, "logs", NULL, &logs));
    OK(quoit_queue_set(queue, SIZED(quoit_queue_options, .keep_results_ms = LONG)));
    TRUE(pthread_create(&worker, NULL, work, NULL) == 0);

#include "fragments.inc"

    TRUE(pthread_join(worker, NULL) == 0);
    TRUE(outcome.kind == QUOIT_OUTCOME_FINISHED);
    HOLDS(record.body, record.len, "hello");
}

int main(void) {
    RUN(the_manuals_fragments);
}
