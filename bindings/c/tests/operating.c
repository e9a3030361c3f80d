// Running a store for long: growth, settings, a queue's life, backups and totals.

#include "support.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define SET(...) quoit_queue_set(queue, SIZED(quoit_queue_options, __VA_ARGS__))
#define RESIZE(...) quoit_store_resize(store, SIZED(quoit_store_sizes, __VA_ARGS__))
#define TRY_PUSH(body, len) quoit_push(producer, body, len, NULL, QUOIT_NO_WAIT, NULL)

static char large[48000];

static quoit_store_info sizes_of(const quoit_store *store) {
    quoit_store_info info = {.size = sizeof info};
    OK(quoit_store_describe(store, &info));
    return info;
}

static quoit_queue_info settings_of(const quoit_queue *queue) {
    quoit_queue_info info = {.size = sizeof info};
    OK(quoit_queue_describe(queue, &info));
    return info;
}

static quoit_stats stats_of(const quoit_queue *queue) {
    quoit_stats stats = {.size = sizeof stats};
    OK(quoit_queue_stats(queue, &stats));
    return stats;
}

static void finish(const char *body) {
    quoit_delivery job = take(body);
    OK(quoit_finish(consumer, &job));
}

static void another_process_resizes_under_a_blocked_push(void) {
    for (int i = 0; i < CAPACITY; i++) push("filler");
    quoit_delivery held = take("filler");
    quoit_store_info before = sizes_of(store);
    TRUE(before.capacity == CAPACITY && before.slot_size == 256 && before.heap == 1 << 16 && before.peers == 256);
    TRUE(before.max_size == QUOIT_NO_GROWTH);
    pid_t child = fork();
    if (child == 0) {
        GIVES(RESIZE(.capacity = 100), QUOIT_FORKED, "");
        OK(quoit_store_open("test.quoit", NULL, &store));
        OK(RESIZE(.capacity = 100, .heap = 1 << 18, .peers = 300));
        execlp("true", "true", NULL);
        _exit(1);
    }
    OK(quoit_push(producer, "more", 4, NULL, LONG, NULL));
    int status;
    TRUE(waitpid(child, &status, 0) == child && status == 0);
    HOLDS(held.body, held.len, "filler");
    for (int i = 0; i < 3; i++) OK(TRY_PUSH(large, sizeof large));

    GIVES(RESIZE(.capacity = 10, .heap = 1 << 20), QUOIT_INVALID, "cannot shrink");
    GIVES(RESIZE(.capacity = 200, .max_size = 1000), QUOIT_INVALID, "max_size is 1000");
    MISUSE(RESIZE(.capacity = 200, .max_size = QUOIT_UNLIMITED), "max_size is -1");
    MISUSE(quoit_store_resize(store, NULL), "sizes is NULL");
    quoit_store_info after = sizes_of(store);
    struct stat file;
    TRUE(after.capacity == 100 && after.heap == 1 << 18 && after.peers == 300 && after.file_size > before.file_size);
    TRUE(stat("test.quoit", &file) == 0 && (uint64_t)file.st_size >= after.file_size);
    COUNTS(queue, CAPACITY + 3, 0, 1, 0);
}

static void opening_grows_only_to_larger_sizes_that_are_given(void) {
    quoit_store *plain, *larger;
    OK(quoit_store_open_or_create("test.quoit", SIZED(quoit_store_options, .capacity = 8), &plain));
    TRUE(sizes_of(store).capacity == CAPACITY && sizes_of(store).heap == 1 << 16);
    OK(quoit_store_open("test.quoit", SIZED(quoit_store_options, .capacity = 80, .max_size = 1 << 28), &larger));
    quoit_store_info info = sizes_of(store);
    TRUE(info.capacity == 80 && info.heap == 1 << 16 && info.max_size == 1 << 28);
    OK(quoit_store_close(plain) | quoit_store_close(larger));
}

static void a_store_with_a_max_size_grows_by_itself(void) {
    quoit_store *made;
    OK(quoit_store_create("made.quoit", SIZED(quoit_store_options, .capacity = 8, .heap = 1024, .max_size = 1 << 27), &made));
    TRUE(sizes_of(made).max_size == 1 << 27);
    OK(quoit_store_close(made));
    unlink("made.quoit");

    OK(RESIZE(.max_size = 1 << 27));
    for (int i = 0; i <= CAPACITY; i++) push("a");
    TRUE(sizes_of(store).capacity == 2 * CAPACITY);
    OK(RESIZE(.max_size = QUOIT_NO_GROWTH));
    for (int i = 1; i < CAPACITY; i++) push("a");
    GIVES(TRY_PUSH("a", 1), QUOIT_FULL, "128 of the store's 128 slots");
}

static void settings_are_given_changed_and_read_back(void) {
    quoit_queue_info info = settings_of(queue);
    TRUE(info.limit == QUOIT_UNLIMITED && info.keep_dead_ms == QUOIT_FOREVER && info.when_full == QUOIT_WHEN_FULL_WAIT);
    TRUE(info.flags == 0 && strcmp(info.retry, "growing") == 0);
    int on_disk = info.persistence == QUOIT_MESSAGE_PERSISTENT;

    quoit_queue *made, *again;
    quoit_queue_options *options =
        SIZED(quoit_queue_options, .limit = 5, .keep_dead_ms = 60000, .retry = "500, 2 * 10 minutes",
              .when_full = QUOIT_WHEN_FULL_DROP_OLDEST, .persistence = QUOIT_MESSAGE_TRANSIENT);
    OK(quoit_store_create_queue(store, "made", options, &made));
    GIVES(quoit_store_create_queue(store, "made", SIZED(quoit_queue_options, .limit = 6), &again), QUOIT_CONFLICT, "limit 5");
    OK(quoit_queue_set(queue, options));
    OK(SET(.lease_ms = 90000, .max_attempts = 3));
    for (int i = 0; i < 2; i++) {
        info = settings_of(i ? queue : made);
        TRUE(info.limit == 5 && info.keep_dead_ms == 60000 && strcmp(info.retry, "500ms,2*10m") == 0);
        TRUE(info.when_full == QUOIT_WHEN_FULL_DROP_OLDEST && info.persistence == QUOIT_MESSAGE_TRANSIENT);
    }
    TRUE(info.lease_ms == 90000 && info.max_attempts == 3);
    push("transient");
    quoit_delivery job = take("transient");
    TRUE(describe(&job).flags == 0);

    OK(SET(.limit = QUOIT_UNLIMITED, .keep_dead_ms = QUOIT_FOREVER, .retry = "growing", .lease_ms = QUOIT_FOREVER,
           .when_full = QUOIT_WHEN_FULL_WAIT));
    GIVES(SET(.persistence = QUOIT_MESSAGE_PERSISTENT), on_disk ? QUOIT_OK : QUOIT_NOT_DURABLE, "");
    info = settings_of(queue);
    TRUE(info.limit == QUOIT_UNLIMITED && info.keep_dead_ms == QUOIT_FOREVER && info.lease_ms == QUOIT_FOREVER);
    TRUE(info.when_full == QUOIT_WHEN_FULL_WAIT && strcmp(info.retry, "growing") == 0 && info.max_attempts == 3);
    TRUE(on_disk == (info.persistence == QUOIT_MESSAGE_PERSISTENT));
    OK(quoit_queue_close(made));
}

static void a_setting_that_makes_no_sense_changes_nothing(void) {
    quoit_queue_info before = settings_of(queue);
    GIVES(SET(.limit = 0), QUOIT_INVALID, "nothing to set");
    GIVES(SET(.lease_ms = 5, .limit = INT64_MAX), QUOIT_INVALID, "the limit is");
    GIVES(SET(.limit = 5, .keep_dead_ms = INT64_MAX), QUOIT_INVALID, "keep_dead");
    GIVES(SET(.limit = 5, .retry = "soon"), QUOIT_INVALID, "\"soon\"");
    GIVES(SET(.limit = 5, .retry = ""), QUOIT_INVALID, "empty");
    GIVES(SET(.limit = 5, .order = QUOIT_ORDER_FIFO), QUOIT_CONFLICT, "cannot be changed");
    MISUSE(SET(.limit = -2), "limit is -2");
    MISUSE(SET(.keep_dead_ms = -2), "keep_dead_ms is -2");
    MISUSE(SET(.limit = 5, .retry = "\xff"), "retry is not UTF-8");
    MISUSE(SET(.limit = 5, .when_full = 3), "when_full is 3");
    MISUSE(SET(.limit = 5, .persistence = QUOIT_MESSAGE_COMPRESSED), "persistence is 2");
    MISUSE(quoit_queue_set(queue, NULL), "options is NULL");
    quoit_queue_info after = settings_of(queue);
    TRUE(memcmp(&before, &after, sizeof after) == 0);
}

static void retries_and_dead_letters_follow_the_settings(void) {
    OK(SET(.retry = "0s", .max_attempts = 2));
    push("job");
    quoit_delivery job = take("job");
    OK(quoit_retry(consumer, &job, NULL));
    OK(quoit_take(consumer, QUOIT_NO_WAIT, &job));
    OK(quoit_retry(consumer, &job, NULL));
    COUNTS(queue, 0, 0, 0, 1);
    OK(SET(.keep_dead_ms = 1));
    for (int waited = 0; stats_of(queue).expired == 0; waited += 10, usleep(10000)) TRUE(waited < LONG);
    COUNTS(queue, 0, 0, 0, 0);
    TRUE(stats_of(queue).failed == 2);
}

static void a_full_queue_can_drop_its_oldest(void) {
    OK(SET(.limit = 2, .when_full = QUOIT_WHEN_FULL_DROP_OLDEST));
    push("a"), push("b"), push("c");
    TRUE(stats_of(queue).dropped == 1);
    take("b"), take("c");
    GIVES(quoit_push(producer, "d", 1, NULL, QUOIT_FOREVER, NULL), QUOIT_FULL, "would not make room");
}

static void full_says_what_is_full_and_what_holds_it(void) {
    const char *at_limit = "queue \"default\" is at its limit of 1: 1 ready in queue \"default\"";
    quoit_ticket *ticket;
    void *room;
    OK(SET(.limit = 1));
    push("a");
    GIVES(TRY_PUSH("b", 1), QUOIT_FULL, at_limit);
    TRUE(quoit_last_error() == quoit_last_error());
    GIVES(quoit_push(producer, "b", 1, NULL, 1, NULL), QUOIT_TIMED_OUT, at_limit);
    GIVES(quoit_push_batch(producer, &(quoit_message){"b", 1, NULL}, 1, QUOIT_NO_WAIT, NULL, NULL), QUOIT_FULL, at_limit);
    GIVES(quoit_reserve(producer, 1, NULL, QUOIT_NO_WAIT, &room), QUOIT_FULL, at_limit);
    GIVES(quoit_submit(producer, "b", 1, NULL, QUOIT_NO_WAIT, &ticket), QUOIT_FULL, at_limit);

    quoit_queue *logs;
    quoit_producer *logger;
    quoit_consumer *reader;
    quoit_delivery job;
    OK(quoit_store_create_queue(store, "logs", SIZED(quoit_queue_options, .limit = 1000), &logs));
    OK(quoit_producer_open(logs, NULL, &logger));
    OK(quoit_consumer_open(logs, "reader", NULL, &reader));
    OK(quoit_push(logger, large, sizeof large, NULL, QUOIT_NO_WAIT, NULL));
    OK(quoit_take(reader, QUOIT_NO_WAIT, &job));
    GIVES(quoit_forward(reader, &job, queue), QUOIT_FULL, at_limit);
    OK(quoit_take(reader, QUOIT_NO_WAIT, &job));
    quoit_output outputs[] = {{logs, {"b", 1, NULL}}, {queue, {"b", 1, NULL}}};
    GIVES(quoit_commit_transaction(reader, &job, SIZED(quoit_transaction, .outputs = outputs, .output_count = 2), NULL),
          QUOIT_FULL, at_limit);

    OK(SET(.limit = QUOIT_UNLIMITED));
    const char *heap = "heap are in use: 1 ready in queue \"logs\"";
    GIVES(TRY_PUSH(large, sizeof large), QUOIT_FULL, heap);
    job = take("a");
    GIVES(quoit_update(consumer, &job, large, sizeof large), QUOIT_FULL, heap);
    for (int i = 2; i < CAPACITY; i++) OK(quoit_push(logger, "log", 3, NULL, QUOIT_NO_WAIT, NULL));
    GIVES(TRY_PUSH("b", 1), QUOIT_FULL, "64 slots are in use: 63 ready in queue \"logs\", 1 ready in queue \"default\"");

    // The try itself does not look: the text is of the store as it is when someone asks.
    TRUE(TRY_PUSH("b", 1) == QUOIT_FULL && quoit_take(consumer, QUOIT_NO_WAIT, &job) == QUOIT_OK);
    TRUE(strstr(quoit_last_error(), "1 in-flight in queue \"default\""));
    TRUE(quoit_push(logger, "b", 1, NULL, QUOIT_NO_WAIT, NULL) == QUOIT_FULL);
    TRUE((quoit_producer_close(logger) | quoit_consumer_close(reader) | quoit_queue_close(logs)) == QUOIT_OK);
    TRUE(strcmp(quoit_last_error(), "the queue is full") == 0);
}

static void *drain(void *taken) {
    quoit_delivery job;
    quoit_status status;
    while ((status = quoit_take(consumer, LONG, &job)) == QUOIT_OK) {
        ++*(int *)taken;
        OK(quoit_finish(consumer, &job));
    }
    GIVES(status, QUOIT_CLOSED, "queue \"default\" is closed");
    return NULL;
}

static void a_closed_queue_drains_and_reopens(void) {
    OK(quoit_queue_wait(queue, QUOIT_NO_WAIT));
    push("a"), push("b");
    GIVES(quoit_queue_wait(queue, QUOIT_NO_WAIT), QUOIT_TIMED_OUT, "timed out");
    GIVES(quoit_queue_wait(queue, 5), QUOIT_TIMED_OUT, "timed out");
    MISUSE(quoit_queue_wait(queue, -2), "timeout_ms is -2");
    int taken = 0;
    pthread_t thread;
    pthread_create(&thread, NULL, drain, &taken);
    OK(quoit_queue_wait(queue, QUOIT_FOREVER));
    push("c");
    OK(quoit_queue_close_to_pushes(queue));
    TRUE(settings_of(queue).flags == QUOIT_QUEUE_CLOSED);
    GIVES(quoit_push(producer, "d", 1, NULL, QUOIT_FOREVER, NULL), QUOIT_CLOSED, "is closed");
    OK(quoit_queue_wait(queue, LONG));
    pthread_join(thread, NULL);
    TRUE(taken == 3);

    OK(quoit_queue_reopen(queue));
    TRUE(settings_of(queue).flags == 0);
    push("e");
    finish("e");

    struct pollfd watch = {.events = POLLIN};
    quoit_delivery job;
    OK(quoit_consumer_pollable(consumer, &watch.fd));
    GIVES(quoit_take(consumer, QUOIT_NO_WAIT, &job), QUOIT_EMPTY, "");
    OK(quoit_queue_close_to_pushes(queue));
    TRUE(poll(&watch, 1, LONG) == 1);
    GIVES(quoit_take(consumer, QUOIT_NO_WAIT, &job), QUOIT_CLOSED, "");
}

static void a_deleted_queue_frees_its_name_and_room(void) {
    for (int i = 0; i < CAPACITY; i++) push("a");
    quoit_delivery job = take("a");
    GIVES(quoit_queue_delete(queue), QUOIT_NOT_EMPTY, "only by force");
    COUNTS(queue, CAPACITY - 1, 0, 1, 0);
    OK(quoit_queue_force_delete(queue));
    GIVES(quoit_finish(consumer, &job), QUOIT_LOST, "");

    quoit_queue *next;
    size_t count;
    GIVES(quoit_store_queue(store, "default", &next), QUOIT_NO_SUCH_QUEUE, "");
    OK(quoit_store_create_queue(store, "default", NULL, &next));
    const char *deleted = "queue \"default\" has been deleted";
    GIVES(TRY_PUSH("b", 1), QUOIT_DELETED, deleted);
    GIVES(quoit_take(consumer, LONG, &job), QUOIT_DELETED, deleted);
    GIVES(quoit_queue_describe(queue, SIZED(quoit_queue_info)), QUOIT_DELETED, deleted);
    GIVES(quoit_queue_stats(queue, SIZED(quoit_stats)), QUOIT_DELETED, deleted);
    GIVES(quoit_queue_ready(queue, &count), QUOIT_DELETED, deleted);
    GIVES(quoit_queue_wait(queue, LONG), QUOIT_DELETED, deleted);
    GIVES(SET(.limit = 1), QUOIT_DELETED, deleted);
    GIVES(quoit_queue_close_to_pushes(queue), QUOIT_DELETED, deleted);
    GIVES(quoit_queue_delete(queue), QUOIT_DELETED, deleted);

    OK(quoit_producer_close(producer));
    OK(quoit_producer_open(next, NULL, &producer));
    TRUE(stats_of(next).pushed == 0 && stats_of(next).slots_used == 0);
    OK(quoit_queue_delete(next));
    GIVES(TRY_PUSH("b", 1), QUOIT_DELETED, deleted);
    OK(quoit_queue_close(next));
}

static void totals_and_usage_are_counted(void) {
    quoit_ticket *ticket;
    OK(quoit_submit(producer, "asked", 5, NULL, QUOIT_NO_WAIT, &ticket));
    quoit_delivery job = take("asked");
    OK(quoit_finish_with(consumer, &job, "answer", 6));
    push("failing");
    for (int i = 0; i < 4; i++) job = take("failing"), OK(quoit_fail(consumer, &job, NULL));
    finish("failing");
    for (int i = 0; i < 3; i++) {
        quoit_id id = push("removed");
        OK(quoit_queue_remove(queue, &id));
    }
    OK(TRY_PUSH(large, sizeof large));
    push("ready");

    size_t ready;
    OK(quoit_queue_ready(queue, &ready));
    TRUE(ready == 2);
    MISUSE(quoit_queue_ready(queue, NULL), "count is NULL");
    quoit_stats stats = stats_of(queue);
    for (int i = 0; i < 2; i++, OK(quoit_store_stats(store, &stats))) {
        TRUE(stats.pushed == 7 && stats.finished == 2 && stats.failed == 4 && stats.removed == 3);
        TRUE(stats.expired == 0 && stats.dropped == 0 && stats.slots_used == 3 && stats.results == 1);
        TRUE(stats.heap_used >= sizeof large && stats.heap_used < 1 << 16 && stats.peers_used == 3 && stats.format >= 2);
    }
    OK(quoit_ticket_close(ticket));
}

static void a_backup_has_each_message_with_its_id(void) {
    quoit_id id = push("held");
    push("ready");
    take("held");
    OK(SET(.limit = 9));
    uint64_t count;
    OK(quoit_store_backup(store, "copy.quoit", &count));
    TRUE(count == 2);
    GIVES(quoit_store_backup(store, "copy.quoit", NULL), QUOIT_ALREADY_EXISTS, "copy.quoit");
    MISUSE(quoit_store_backup(store, NULL, NULL), "path is NULL");
    COUNTS(queue, 1, 0, 1, 0);

    quoit_queue *copy;
    OK(quoit_queue_open("copy.quoit", &copy));
    COUNTS(copy, 2, 0, 0, 0);
    TRUE(settings_of(copy).limit == 9);
    OK(quoit_queue_remove(copy, &id));
    OK(quoit_queue_close(copy));
    unlink("copy.quoit");
}

static void a_child_opens_a_store_with_no_path_by_its_descriptor(void) {
    quoit_store *nameless, *again;
    quoit_queue *jobs;
    int fd, status;
    OK(quoit_store_create_anonymous(SIZED(quoit_store_options, .capacity = 8, .heap = 4096), &nameless));
    pid_t child = fork();
    if (child == 0) {
        quoit_producer *pusher;
        OK(quoit_store_fd(nameless, &fd));
        OK(quoit_store_open_fd(fd, NULL, &again));
        OK(quoit_store_create_queue(again, "jobs", NULL, &jobs));
        OK(quoit_producer_open(jobs, NULL, &pusher));
        OK(quoit_push(pusher, "a", 1, NULL, QUOIT_NO_WAIT, NULL));
        execlp("true", "true", (char *)NULL);
        _exit(1);
    }
    TRUE(waitpid(child, &status, 0) == child && status == 0);
    OK(quoit_store_queue(nameless, "jobs", &jobs));
    COUNTS(jobs, 1, 0, 0, 0);
    OK(quoit_queue_close(jobs));
    OK(quoit_store_close(nameless));

    MISUSE(quoit_store_open_fd(-1, NULL, &again), "not an open descriptor");
    MISUSE(quoit_store_fd(nameless, &fd), "closed");
    TRUE(fd == -1 && (fd = open("test.quoit", O_RDONLY)) >= 0);
    GIVES(quoit_store_open_fd(fd, NULL, &again), QUOIT_INVALID, "for reading only");
    TRUE(close(fd) == 0 && again == NULL);
}

// Valgrind has addresses for only four whole mappings, and at the end it searches those that are left for pointers.
static void many_stores_can_be_open_until_the_end(void) {
    static quoit_store *stores[8];
    quoit_store_options *options = SIZED(quoit_store_options, .flags = QUOIT_STORE_NO_JANITOR | QUOIT_STORE_PREFAULT);
    for (int i = 0; i < 8; i++) OK(quoit_store_open("test.quoit", options, &stores[i]));
    OK(quoit_store_resize(stores[0], SIZED(quoit_store_sizes, .heap = 1 << 20)));
    TRUE(sizes_of(stores[7]).heap == 1 << 20);
}

int main(void) {
    RUN(another_process_resizes_under_a_blocked_push);
    RUN(opening_grows_only_to_larger_sizes_that_are_given);
    RUN(a_store_with_a_max_size_grows_by_itself);
    RUN(settings_are_given_changed_and_read_back);
    RUN(a_setting_that_makes_no_sense_changes_nothing);
    RUN(retries_and_dead_letters_follow_the_settings);
    RUN(a_full_queue_can_drop_its_oldest);
    RUN(full_says_what_is_full_and_what_holds_it);
    RUN(a_closed_queue_drains_and_reopens);
    RUN(a_deleted_queue_frees_its_name_and_room);
    RUN(totals_and_usage_are_counted);
    RUN(a_backup_has_each_message_with_its_id);
    RUN(a_child_opens_a_store_with_no_path_by_its_descriptor);
    RUN(many_stores_can_be_open_until_the_end);
}
