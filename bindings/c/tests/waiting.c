// Blocked calls, threads, signals and forks.

#include "support.h"

#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

static quoit_stopper *stopper;

static void on_alarm(int signal) {
    (void)signal;
    quoit_stopper_stop(stopper);
}

static void stop_soon(void) {
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 30000}, NULL);
}

static void a_signal_handler_stops_each_kind_of_wait(void) {
    quoit_delivery job;
    OK(quoit_consumer_stopper(consumer, &stopper));
    stop_soon();
    GIVES(quoit_take(consumer, QUOIT_FOREVER, &job), QUOIT_STOPPED, "stopped");
    push("a"), push("b");
    GIVES(quoit_take(consumer, LONG, &job), QUOIT_STOPPED, "");
    OK(quoit_take(consumer, QUOIT_NO_WAIT, &job));
    OK(quoit_stopper_reset(stopper));
    take("b");
    OK(quoit_stopper_close(stopper));

    quoit_ticket *ticket;
    OK(quoit_submit(producer, "c", 1, NULL, QUOIT_FOREVER, &ticket));
    OK(quoit_ticket_stopper(ticket, &stopper));
    stop_soon();
    GIVES(quoit_ticket_wait(ticket, QUOIT_FOREVER, SIZED(quoit_outcome)), QUOIT_STOPPED, "");
    OK(quoit_ticket_close(ticket));
    OK(quoit_stopper_stop(stopper));
    OK(quoit_stopper_close(stopper));

    for (int i = 3; i < CAPACITY; i++) push("filler");
    GIVES(quoit_push(producer, "d", 1, NULL, QUOIT_NO_WAIT, NULL), QUOIT_FULL, "full");
    OK(quoit_producer_stopper(producer, &stopper));
    stop_soon();
    GIVES(quoit_push(producer, "d", 1, NULL, QUOIT_FOREVER, NULL), QUOIT_STOPPED, "");
    void *room;
    GIVES(quoit_reserve(producer, 1, SIZED(quoit_headers, .priority = 3), QUOIT_NO_WAIT, &room), QUOIT_FULL, "full");
    OK(quoit_stopper_close(stopper));
}

static void a_time_out_is_in_milliseconds(void) {
    struct timespec start, end;
    quoit_delivery job;
    clock_gettime(CLOCK_MONOTONIC, &start);
    GIVES(quoit_take(consumer, 50, &job), QUOIT_TIMED_OUT, "timed out");
    clock_gettime(CLOCK_MONOTONIC, &end);
    long waited = (end.tv_sec - start.tv_sec) * 1000 + (end.tv_nsec - start.tv_nsec) / 1000000;
    TRUE(waited >= 50 && waited < LONG);
}

static void *take_one(void *unused) {
    TRUE(*quoit_last_error() == 0);
    quoit_delivery job = take("wake up");
    OK(quoit_finish(consumer, &job));
    return unused;
}

static void a_blocked_consumer_is_not_closed_under_its_thread(void) {
    pthread_t thread;
    MISUSE(quoit_stopper_stop(NULL), "stopper is NULL");
    pthread_create(&thread, NULL, take_one, NULL);
    // Two calls that start together are not told apart, so look without making one: the tag's first byte says busy.
    while (__atomic_load_n((char *)consumer, __ATOMIC_RELAXED) == 0) usleep(1000);
    quoit_delivery job;
    MISUSE(quoit_take(consumer, QUOIT_NO_WAIT, &job), "another call is using the consumer");
    MISUSE(quoit_consumer_close(consumer), "another call");
    push("wake up");
    pthread_join(thread, NULL);
    COUNTS(queue, 0, 0, 0, 0);
}

static void a_forked_child_opens_the_store_again(void) {
    push("held");
    quoit_delivery job = take("held");
    pid_t child = fork();
    if (child == 0) {
        GIVES(quoit_push(producer, "a", 1, NULL, 0, NULL), QUOIT_FORKED, "open the store again");
        GIVES(quoit_finish(consumer, &job), QUOIT_FORKED, "");
        OK(quoit_consumer_close(consumer) | quoit_producer_close(producer) | quoit_queue_close(queue));
        OK(quoit_store_close(store));
        OK(quoit_queue_open("test.quoit", &queue));
        OK(quoit_producer_open(queue, NULL, &producer));
        push("from the child");
        execlp("true", "true", NULL);
        _exit(1);
    }
    int status;
    TRUE(waitpid(child, &status, 0) == child && status == 0);
    take("from the child");
    OK(quoit_finish(consumer, &job));
}

int main(void) {
    RUN(a_signal_handler_stops_each_kind_of_wait);
    RUN(a_time_out_is_in_milliseconds);
    RUN(a_blocked_consumer_is_not_closed_under_its_thread);
    RUN(a_forked_child_opens_the_store_again);
}
