// What the C tests share. Each test gets a new store in the working directory.

#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <quoit.h>

// For waits that must end well before this.
enum { LONG = 30000 };

static inline void gives(const char *file, int line, int status, int wanted, const char *words) {
    if (status != wanted || !strstr(quoit_last_error(), words)) {
        fprintf(stderr, "%s:%d: wanted %d \"%s\", and got %d \"%s\"\n", file, line, wanted, words, status,
                quoit_last_error());
        exit(1);
    }
}

#define GIVES(call, wanted, words) gives(__FILE__, __LINE__, call, wanted, words)
#define OK(call) GIVES(call, QUOIT_OK, "")
#define MISUSE(call, words) GIVES(call, QUOIT_MISUSE, words)
#define TRUE(test) ((test) ? (void)0 : (fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #test), exit(1)))
#define SIZED(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})
#define NAMED(text) .name = text, .name_len = sizeof text - 1
#define HOLDS(data, len, text) TRUE((len) == strlen(text) && memcmp(data, text, len) == 0)
#define TEXT(field, text) TRUE((field).len == strlen(text) && strcmp((field).data, text) == 0)
#define COUNTS(queue, r, l, f, d)                                                                         \
    do {                                                                                                  \
        quoit_stats found = {.size = sizeof found};                                                       \
        OK(quoit_queue_stats(queue, &found));                                                             \
        TRUE(found.ready == (r) && found.delayed == (l) && found.in_flight == (f) && found.dead == (d));  \
    } while (0)

enum { CAPACITY = 64 };

static quoit_store *store;
static quoit_queue *queue;
static quoit_producer *producer;
static quoit_consumer *consumer;

static inline quoit_id push(const char *body) {
    quoit_id id;
    OK(quoit_push(producer, body, strlen(body), NULL, QUOIT_NO_WAIT, &id));
    return id;
}

static inline quoit_delivery take(const char *body) {
    quoit_delivery job;
    OK(quoit_take(consumer, LONG, &job));
    HOLDS(job.body, job.len, body);
    return job;
}

static inline quoit_delivery_info describe(const quoit_delivery *job) {
    quoit_delivery_info info = {.size = sizeof info};
    OK(quoit_delivery_describe(consumer, job, &info));
    return info;
}

static inline int readable(int fd, int timeout_ms) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

// A descriptor may be readable in vain, but a few more tries that find nothing must leave it quiet.
#define GOES_QUIET(fd, call, status)            \
    for (int tries = 0;; tries++) {             \
        GIVES(call, status, "");                \
        if (!readable(fd, 20)) break;           \
        TRUE(tries < 20);                       \
    }

static inline void run(const char *name, void (*test)(void)) {
    OK(quoit_store_create("test.quoit", SIZED(quoit_store_options, .capacity = CAPACITY, .heap = 1 << 16), &store));
    OK(quoit_store_create_queue(store, "default", NULL, &queue));
    OK(quoit_producer_open(queue, NULL, &producer));
    OK(quoit_consumer_open(queue, "tester", NULL, &consumer));
    test();
    OK(quoit_store_close(store));
    OK(quoit_queue_close(queue));
    OK(quoit_producer_close(producer));
    OK(quoit_consumer_close(consumer));
    unlink("test.quoit");
    printf("ok %s\n", name);
    fflush(stdout);
}

#define RUN(test) run(#test, test)
