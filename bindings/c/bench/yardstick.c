// The C side of bench/compare.py. yardstick.rs does the same work.

#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <quoit.h>

enum { WORDS = 8, BATCH = 32 };

#define CHECK(call) (__builtin_expect((call) == QUOIT_OK, 1) ? (void)0 : die(quoit_last_error()))

static _Noreturn void die(const char *why) {
    fprintf(stderr, "yardstick: %s\n", why);
    exit(1);
}

static inline void fill(uint64_t *body, uint64_t number) {
    for (int i = 0; i < WORDS; i++) body[i] = number;
}

static inline uint64_t sum(const quoit_delivery *job) {
    uint64_t word, total = 0;
    if (job->len != WORDS * sizeof word) die("a body has the wrong length");
    for (int i = 0; i < WORDS; i++) {
        memcpy(&word, (const char *)job->body + i * sizeof word, sizeof word);
        total += word;
    }
    return total;
}

static inline void push(quoit_producer *producer, uint64_t number) {
    uint64_t body[WORDS];
    fill(body, number);
    CHECK(quoit_push(producer, body, sizeof body, NULL, QUOIT_FOREVER, NULL));
}

static inline uint64_t take(quoit_consumer *consumer, int64_t timeout) {
    quoit_delivery job;
    CHECK(quoit_take(consumer, timeout, &job));
    uint64_t total = sum(&job);
    CHECK(quoit_finish(consumer, &job));
    return total;
}

static uint64_t batch(quoit_producer *producer, quoit_consumer *consumer, uint64_t first) {
    uint64_t bodies[BATCH][WORDS], total = 0;
    quoit_message messages[BATCH];
    quoit_delivery jobs[BATCH];
    size_t count;
    for (int i = 0; i < BATCH; i++) {
        fill(bodies[i], first + i);
        messages[i] = (quoit_message){bodies[i], sizeof bodies[i], NULL};
    }
    CHECK(quoit_push_batch(producer, messages, BATCH, QUOIT_FOREVER, NULL, NULL));
    CHECK(quoit_take_batch(consumer, QUOIT_NO_WAIT, jobs, BATCH, &count));
    for (size_t i = 0; i < count; i++) {
        total += sum(&jobs[i]);
        CHECK(quoit_finish(consumer, &jobs[i]));
    }
    return total;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc != 4) die("usage: yardstick cycle|batch|push|take FILE COUNT");
    const char *work = argv[1];
    uint64_t count = strtoull(argv[3], NULL, 10), total = 0;
    quoit_store *store;
    quoit_queue *queue;
    quoit_producer *producer;
    quoit_consumer *consumer;
    quoit_store_options options = {
        .size = sizeof options, .capacity = 4096, .heap = 1 << 16, .flags = QUOIT_STORE_PREFAULT | QUOIT_STORE_NO_JANITOR};
    CHECK(quoit_store_open_or_create(argv[2], &options, &store));
    CHECK(quoit_store_create_queue(store, "default", NULL, &queue));
    CHECK(quoit_producer_open(queue, NULL, &producer));
    CHECK(quoit_consumer_open(queue, "yardstick", NULL, &consumer));

    double start = now();
    if (strcmp(work, "cycle") == 0) {
        for (uint64_t number = 0; number < count; number++) {
            push(producer, number);
            total += take(consumer, QUOIT_NO_WAIT);
        }
    } else if (strcmp(work, "batch") == 0) {
        for (uint64_t number = 0; number < count; number += BATCH) total += batch(producer, consumer, number);
    } else if (strcmp(work, "push") == 0) {
        for (uint64_t number = 0; number < count; number++) push(producer, number);
        return 0;
    } else {
        total = take(consumer, QUOIT_FOREVER);
        start = now();
        for (uint64_t number = 1; number < count; number++) total += take(consumer, QUOIT_FOREVER);
    }
    double seconds = now() - start;
    if (total != count * (count - 1) / 2 * WORDS) die("the sum is wrong");
    printf("%.0f\n", count / seconds);
}
