// Descriptors are readable when there is something to do, and quiet when there is not.

#include "support.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/wait.h>

static void a_consumer_hears_of_messages(void) {
    int fd, again;
    quoit_delivery job;
    size_t count;
    OK(quoit_consumer_pollable(consumer, &fd));
    OK(quoit_consumer_pollable(consumer, &again));
    TRUE(fd == again && readable(fd, 0) && fcntl(fd, F_GETFD) == FD_CLOEXEC);
    GOES_QUIET(fd, quoit_take(consumer, QUOIT_NO_WAIT, &job), QUOIT_EMPTY);
    push("a"), push("b");
    TRUE(readable(fd, LONG));
    OK(quoit_take(consumer, QUOIT_NO_WAIT, &job));
    TRUE(readable(fd, 0));
    OK(quoit_take_batch(consumer, QUOIT_NO_WAIT, &job, 1, &count));
    HOLDS(job.body, job.len, "b");
    GOES_QUIET(fd, quoit_take_batch(consumer, QUOIT_NO_WAIT, &job, 1, &count), QUOIT_EMPTY);

    quoit_stopper *stopper;
    OK(quoit_consumer_stopper(consumer, &stopper));
    OK(quoit_stopper_stop(stopper));
    TRUE(readable(fd, LONG));
    GIVES(quoit_take(consumer, QUOIT_NO_WAIT, &job), QUOIT_STOPPED, "");
    OK(quoit_stopper_close(stopper));
    OK(quoit_consumer_close(consumer));
    consumer = NULL;
    TRUE(fcntl(fd, F_GETFD) == -1);
}

static void free_one_slot(int fd) {
    quoit_delivery job = take("x");
    OK(quoit_finish(consumer, &job));
    TRUE(readable(fd, LONG));
}

static void a_producer_hears_of_room(void) {
    int fd;
    void *room;
    size_t pushed;
    quoit_ticket *ticket;
    quoit_message messages[CAPACITY + 1];
    for (int i = 0; i <= CAPACITY; i++) messages[i] = (quoit_message){"x", 1, NULL};
    OK(quoit_producer_pollable(producer, &fd));
    GIVES(quoit_push_batch(producer, messages, CAPACITY + 1, QUOIT_NO_WAIT, NULL, &pushed), QUOIT_FULL, "");
    TRUE(pushed == CAPACITY);

    GOES_QUIET(fd, quoit_push_batch(producer, messages, 1, QUOIT_NO_WAIT, NULL, NULL), QUOIT_FULL);
    free_one_slot(fd);
    push("x");
    GOES_QUIET(fd, quoit_push(producer, "x", 1, NULL, QUOIT_NO_WAIT, NULL), QUOIT_FULL);
    free_one_slot(fd);
    OK(quoit_reserve(producer, 0, NULL, QUOIT_NO_WAIT, &room));
    OK(quoit_commit(producer, NULL));
    GOES_QUIET(fd, quoit_reserve(producer, 1, SIZED(quoit_headers), QUOIT_NO_WAIT, &room), QUOIT_FULL);
    free_one_slot(fd);
    push("x");
    GOES_QUIET(fd, quoit_submit(producer, "x", 1, NULL, QUOIT_NO_WAIT, &ticket), QUOIT_FULL);
    COUNTS(queue, CAPACITY, 0, 0, 0);
}

static void a_ticket_hears_of_its_outcome(void) {
    int fd;
    quoit_ticket *ticket;
    quoit_outcome outcome = {.size = sizeof outcome};
    OK(quoit_submit(producer, "ask", 3, NULL, QUOIT_NO_WAIT, &ticket));
    MISUSE(quoit_ticket_pollable(ticket, NULL), "fd is NULL");
    OK(quoit_ticket_pollable(ticket, &fd));
    GOES_QUIET(fd, quoit_ticket_wait(ticket, QUOIT_NO_WAIT, &outcome), QUOIT_EMPTY);
    quoit_delivery job = take("ask");
    OK(quoit_finish_with(consumer, &job, "answer", 6));
    TRUE(readable(fd, LONG));
    OK(quoit_ticket_wait(ticket, QUOIT_NO_WAIT, &outcome));
    HOLDS(outcome.result, outcome.len, "answer");
    OK(quoit_ticket_close(ticket));
}

enum { STREAM = 2000 };

static int push_stream(void) {
    OK(quoit_queue_open("test.quoit", &queue));
    OK(quoit_producer_open(queue, NULL, &producer));
    for (int i = 0; i < STREAM; i++) {
        OK(quoit_push(producer, &i, sizeof i, NULL, LONG, NULL));
        if (i % 23 == 0) usleep(100);
    }
    return 0;
}

static const char *program;

static void edge_triggered_epoll_misses_nothing_from_another_process(void) {
    int fd, loop = epoll_create1(0), next = 0, status;
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    OK(quoit_consumer_pollable(consumer, &fd));
    TRUE(epoll_ctl(loop, EPOLL_CTL_ADD, fd, &event) == 0);
    pid_t child = fork();
    if (child == 0) _exit(execl(program, program, "push", NULL));
    while (next < STREAM) {
        TRUE(epoll_wait(loop, &event, 1, LONG) == 1);
        quoit_delivery job;
        while ((status = quoit_take(consumer, QUOIT_NO_WAIT, &job)) == QUOIT_OK) {
            TRUE(memcmp(job.body, &next, sizeof next) == 0);
            OK(quoit_finish(consumer, &job));
            next++;
        }
        GIVES(status, QUOIT_EMPTY, "");
    }
    TRUE(waitpid(child, &status, 0) == child && status == 0);
    close(loop);
}

int main(int argc, char **argv) {
    if (argc > 1) return push_stream();
    program = argv[0];
    RUN(a_consumer_hears_of_messages);
    RUN(a_producer_hears_of_room);
    RUN(a_ticket_hears_of_its_outcome);
    RUN(edge_triggered_epoll_misses_nothing_from_another_process);
}
