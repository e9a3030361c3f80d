// A producer and a worker in one program. Each half works the same in a process of its own.
//
//     cc -o jobs jobs.c $(pkg-config --cflags --libs quoit) && ./jobs jobs.quoit

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <quoit.h>

static void check(quoit_status status) {
    if (status != QUOIT_OK) {
        fprintf(stderr, "jobs: %s\n", quoit_last_error());
        exit(1);
    }
}

// Pushes in each way, and returns a ticket for the last message.
static quoit_ticket *produce(const quoit_queue *queue) {
    quoit_producer *producer;
    check(quoit_producer_open(queue, NULL, &producer));
    check(quoit_push(producer, "plain", 5, NULL, QUOIT_FOREVER, NULL));

    quoit_headers urgent = {.size = sizeof urgent, .priority = 9, .key = "user-7"};
    check(quoit_push(producer, "urgent", 6, &urgent, QUOIT_NO_WAIT, NULL));

    quoit_message batch[] = {{"first", 5, NULL}, {"second", 6, NULL}};
    check(quoit_push_batch(producer, batch, 2, 1000, NULL, NULL));

    void *room;
    check(quoit_reserve(producer, 8, NULL, QUOIT_FOREVER, &room));
    memcpy(room, "in place", 8);
    check(quoit_commit(producer, NULL));

    quoit_ticket *ticket;
    check(quoit_submit(producer, "answer me", 9, NULL, QUOIT_FOREVER, &ticket));
    check(quoit_producer_close(producer));
    return ticket;
}

// Prints each message, and leaves it in capitals as its result.
static void work(const quoit_queue *queue) {
    quoit_consumer *consumer;
    check(quoit_consumer_open(queue, "shouter", NULL, &consumer));
    quoit_delivery job;
    quoit_status status;
    while ((status = quoit_take(consumer, QUOIT_NO_WAIT, &job)) != QUOIT_EMPTY) {
        check(status);
        char loud[64];
        if (job.len > sizeof loud) {
            check(quoit_dead_letter(consumer, &job, "too long to shout"));
            continue;
        }
        quoit_delivery_info info = {.size = sizeof info};
        check(quoit_delivery_describe(consumer, &job, &info));
        const char *body = job.body;
        printf("%.*s (priority %d, key %s)\n", (int)job.len, body, info.priority, info.key.data ? info.key.data : "-");
        for (size_t i = 0; i < job.len; i++) loud[i] = (char)toupper((unsigned char)body[i]);
        check(quoit_finish_with(consumer, &job, loud, job.len));
    }
    check(quoit_consumer_close(consumer));
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: jobs FILE\n");
        return 2;
    }
    quoit_queue *queue;
    check(quoit_queue_open_or_create(argv[1], &queue));
    quoit_ticket *ticket = produce(queue);
    work(queue);

    quoit_outcome outcome = {.size = sizeof outcome};
    check(quoit_ticket_wait(ticket, QUOIT_FOREVER, &outcome));
    if (outcome.kind == QUOIT_OUTCOME_FINISHED) printf("result: %.*s\n", (int)outcome.len, (const char *)outcome.result);
    check(quoit_ticket_close(ticket));
    check(quoit_queue_close(queue));
}
