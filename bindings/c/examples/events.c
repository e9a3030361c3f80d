// A worker in an event loop. It prints messages until it has had COUNT, or SIGINT or SIGTERM comes.
//
//     cc -o events events.c $(pkg-config --cflags --libs quoit) && ./events jobs.quoit 10

#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include <quoit.h>

static quoit_stopper *stopper;

static void check(quoit_status status) {
    if (status != QUOIT_OK) {
        fprintf(stderr, "events: %s\n", quoit_last_error());
        exit(1);
    }
}

static void on_signal(int number) {
    (void)number;
    quoit_stopper_stop(stopper);
}

static void handle_signals(void (*handler)(int)) {
    signal(SIGINT, handler);
    signal(SIGTERM, handler);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: events FILE COUNT\n");
        return 2;
    }
    quoit_queue *queue;
    quoit_consumer *consumer;
    check(quoit_queue_open_or_create(argv[1], &queue));
    check(quoit_consumer_open(queue, "events", NULL, &consumer));
    check(quoit_consumer_stopper(consumer, &stopper));
    handle_signals(on_signal);

    struct pollfd watch = {.events = POLLIN};
    check(quoit_consumer_pollable(consumer, &watch.fd));
    for (long left = atol(argv[2]); left > 0;) {
        quoit_delivery job;
        quoit_status status = quoit_take(consumer, QUOIT_NO_WAIT, &job);
        if (status == QUOIT_STOPPED) break;
        if (status == QUOIT_EMPTY) {
            poll(&watch, 1, -1); // beside your sockets and timers
            continue;
        }
        check(status);
        printf("%.*s\n", (int)job.len, (const char *)job.body);
        fflush(stdout);
        check(quoit_finish(consumer, &job));
        left--;
    }

    handle_signals(SIG_DFL);
    check(quoit_stopper_close(stopper));
    check(quoit_consumer_close(consumer));
    check(quoit_queue_close(queue));
}
