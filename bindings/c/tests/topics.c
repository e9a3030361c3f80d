// Topics: publishing, reading, replaying, waiting, and the calls that are refused.

#include "support.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>

enum { BYTES = 4096 };

static quoit_topic *topic;
static quoit_publisher *publisher;
static quoit_subscriber *subscriber;

static void begin(uint32_t when_full) {
    OK(quoit_store_create_topic(store, "t", SIZED(quoit_topic_options, .bytes = BYTES, .when_full = when_full), &topic));
    OK(quoit_publisher_open(topic, NULL, &publisher));
    OK(quoit_subscriber_open(topic, "risk", NULL, &subscriber));
}

static void end(void) {
    OK(quoit_topic_close(topic));
    OK(quoit_publisher_close(publisher));
    OK(quoit_subscriber_close(subscriber));
}

static uint64_t publish(const char *body) {
    uint64_t offset;
    OK(quoit_publish(publisher, body, strlen(body), QUOIT_NO_WAIT, &offset));
    return offset;
}

static quoit_record next(quoit_subscriber *from, const char *body) {
    quoit_record record;
    OK(quoit_read(from, LONG, &record));
    HOLDS(record.body, record.len, body);
    return record;
}

static uint64_t committed(void) {
    quoit_subscriber_info info = {.size = sizeof info};
    OK(quoit_topic_subscriber_at(topic, 0, &info));
    return info.offset;
}

static const char LARGE[BYTES / 8];

// Publishes until "risk" holds all the room, and says how many that took.
static size_t fill(void) {
    quoit_body bodies[16];
    size_t count;
    for (int i = 0; i < 16; i++) bodies[i] = (quoit_body){LARGE, sizeof LARGE};
    GIVES(quoit_publish_batch(publisher, bodies, 16, QUOIT_NO_WAIT, NULL, &count), QUOIT_FULL,
          "the topic is full: subscriber \"risk\" is ");
    return count;
}

static void every_subscriber_gets_every_record(void) {
    begin(0);
    quoit_subscriber *reader;
    quoit_record record;
    OK(quoit_reader_open(topic, SIZED(quoit_subscriber_options, .idle = QUOIT_IDLE_YIELD), &reader));
    GIVES(quoit_read(subscriber, QUOIT_NO_WAIT, &record), QUOIT_EMPTY, "no new record");
    GIVES(quoit_read(reader, 1, &record), QUOIT_TIMED_OUT, "");
    TRUE(publish("a") == 0);
    OK(quoit_publish(publisher, NULL, 0, QUOIT_FOREVER, NULL));

    record = next(subscriber, "a");
    TRUE(record.offset == 0 && record.missed == 0 && (uintptr_t)record.body % 16 == 0);
    TRUE(llabs((long long)record.timestamp - 1000 * (long long)time(NULL)) < 2 * LONG);
    TRUE(committed() == 0 && next(subscriber, "").offset == 1 && committed() == 1);
    OK(quoit_subscriber_commit(subscriber));
    TRUE(committed() == 2);
    next(reader, "a"), next(reader, "");
    OK(quoit_subscriber_close(reader));
    end();
}

static void batches_and_reservations(void) {
    begin(0);
    quoit_body bodies[] = {{"a", 1}, {"bc", 2}, {NULL, 3}, {"d", 1}};
    uint64_t offsets[4], offset;
    size_t count;
    MISUSE(quoit_publish_batch(publisher, bodies, 4, QUOIT_FOREVER, offsets, &count), "data is NULL");
    TRUE(count == 2 && offsets[0] == 0 && offsets[1] == 1);

    void *room, *other;
    OK(quoit_publisher_reserve(publisher, 8, QUOIT_FOREVER, &room));
    OK(quoit_publisher_abort(publisher));
    OK(quoit_publisher_reserve(publisher, 100, QUOIT_NO_WAIT, &room));
    memcpy(room, "in place", 8);
    GIVES(quoit_publish(publisher, "x", 1, QUOIT_FOREVER, NULL), QUOIT_BUSY, "reservation");
    GIVES(quoit_publisher_reserve(publisher, 1, QUOIT_FOREVER, &other), QUOIT_BUSY, "reservation");
    MISUSE(quoit_publisher_truncate(publisher, 101), "only 100 bytes");
    OK(quoit_publisher_truncate(publisher, 8));
    OK(quoit_publisher_commit(publisher, &offset));
    TRUE(offset == 2 && other == NULL);
    MISUSE(quoit_publisher_commit(publisher, NULL), "no reservation");
    MISUSE(quoit_publisher_truncate(publisher, 0), "no reservation");
    MISUSE(quoit_publisher_abort(publisher), "no reservation");

    quoit_record records[4];
    OK(quoit_read_batch(subscriber, QUOIT_FOREVER, records, 2, &count));
    TRUE(count == 2 && records[1].offset == 1);
    HOLDS(records[0].body, records[0].len, "a");
    HOLDS(records[1].body, records[1].len, "bc");
    OK(quoit_read_batch(subscriber, QUOIT_NO_WAIT, records, 4, &count));
    TRUE(count == 1 && committed() == 2);
    HOLDS(records[0].body, records[0].len, "in place");
    GIVES(quoit_read_batch(subscriber, QUOIT_NO_WAIT, records, 4, &count), QUOIT_EMPTY, "");
    GIVES(quoit_read_batch(subscriber, 1, records, 4, &count), QUOIT_TIMED_OUT, "");
    TRUE(count == 0);
    OK(quoit_publisher_reserve(publisher, 1, QUOIT_FOREVER, &room));
    end();
}

static void seeking_and_manual_commits(void) {
    begin(0);
    uint64_t now = 1000 * (uint64_t)time(NULL), offset;
    OK(quoit_publisher_import(publisher, 0, now - 60000, "a", 1, QUOIT_FOREVER));
    OK(quoit_publisher_import(publisher, 1, now - 30000, "b", 1, QUOIT_FOREVER));
    GIVES(quoit_publisher_import(publisher, 1, now, "x", 1, QUOIT_FOREVER), QUOIT_INVALID, "is past offset 1");
    OK(quoit_subscriber_close(subscriber));
    OK(quoit_subscriber_open(topic, "risk", SIZED(quoit_subscriber_options, .flags = QUOIT_SUBSCRIBER_MANUAL_COMMIT),
                             &subscriber));
    TRUE(next(subscriber, "a").timestamp == now - 60000 && next(subscriber, "b").offset == 1 && committed() == 0);
    OK(quoit_subscriber_commit_to(subscriber, 1));
    GIVES(quoit_subscriber_commit_to(subscriber, 3), QUOIT_INVALID, "having read up to 2");
    OK(quoit_subscriber_offset(subscriber, &offset));
    TRUE(offset == 2 && committed() == 1);

    const uint64_t seeks[][3] = {
        {QUOIT_FROM_END, 0, 2}, {QUOIT_FROM_OLDEST, 0, 0}, {QUOIT_FROM_TIME, now - 40000, 1}, {QUOIT_FROM_OFFSET, 0, 0}};
    for (int i = 0; i < 4; i++) {
        OK(quoit_subscriber_seek(subscriber, seeks[i][0], seeks[i][1], &offset));
        TRUE(offset == seeks[i][2] && committed() == offset);
    }
    GIVES(quoit_subscriber_seek(subscriber, QUOIT_FROM_OFFSET, 3, NULL), QUOIT_NO_SUCH_OFFSET, "from offset 3");
    next(subscriber, "a");
    end();
}

static void a_killed_subscriber_resumes(void) {
    begin(0);
    publish("a"), publish("b");
    pid_t child = fork();
    if (child == 0) {
        quoit_record record;
        GIVES(quoit_read(subscriber, QUOIT_NO_WAIT, &record), QUOIT_FORKED, "");
        GIVES(quoit_publish(publisher, "x", 1, QUOIT_NO_WAIT, NULL), QUOIT_FORKED, "");
        end();
        OK(quoit_store_open("test.quoit", NULL, &store));
        OK(quoit_store_topic(store, "t", &topic));
        OK(quoit_subscriber_open(topic, "child", NULL, &subscriber));
        next(subscriber, "a"), next(subscriber, "b");
        raise(SIGSTOP);
    }
    int status;
    quoit_subscriber *resumed;
    TRUE(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    GIVES(quoit_subscriber_open(topic, "child", NULL, &resumed), QUOIT_SUBSCRIBER_IN_USE, "is open in process");
    TRUE(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    OK(quoit_subscriber_open(topic, "child", NULL, &resumed));
    next(resumed, "b"), next(subscriber, "a");
    OK(quoit_subscriber_close(resumed));
    end();
}

static void an_overtaken_subscriber_is_told(void) {
    begin(QUOIT_WHEN_FULL_DROP_OLDEST);
    publish("kept");
    quoit_record lent = next(subscriber, "kept"), record;
    for (int i = 0; i < 10; i++) OK(quoit_publish(publisher, LARGE, sizeof LARGE, QUOIT_NO_WAIT, NULL));
    HOLDS(lent.body, lent.len, "kept");
    OK(quoit_read(subscriber, QUOIT_NO_WAIT, &record));
    TRUE(record.missed > 0 && record.offset == 1 + record.missed && record.len == sizeof LARGE);
    end();
}

static void *stop(void *stopper) {
    usleep(20000);
    OK(quoit_stopper_stop(stopper));
    return NULL;
}

#define IS_STOPPED(stopper, call)                             \
    do {                                                      \
        pthread_t thread;                                     \
        TRUE(pthread_create(&thread, NULL, stop, stopper) == 0); \
        GIVES(call, QUOIT_STOPPED, "");                       \
        TRUE(pthread_join(thread, NULL) == 0);                \
        OK(quoit_stopper_close(stopper));                     \
    } while (0)

static void waits_time_out_or_are_stopped(void) {
    begin(0);
    quoit_stopper *stopper;
    quoit_record record;
    void *room;
    size_t count;
    OK(quoit_subscriber_stopper(subscriber, &stopper));
    IS_STOPPED(stopper, quoit_read(subscriber, QUOIT_FOREVER, &record));
    TRUE(fill() >= 5);
    GIVES(quoit_publish(publisher, LARGE, sizeof LARGE, 1, NULL), QUOIT_TIMED_OUT, "room: subscriber \"risk\" is ");
    GIVES(quoit_publisher_reserve(publisher, sizeof LARGE, QUOIT_NO_WAIT, &room), QUOIT_FULL, "is open in process");
    OK(quoit_publisher_stopper(publisher, &stopper));
    IS_STOPPED(stopper, quoit_publish(publisher, LARGE, sizeof LARGE, QUOIT_FOREVER, NULL));
    OK(quoit_read_batch(subscriber, QUOIT_NO_WAIT, &record, 1, &count));
    end();
}

static void descriptors_tell_of_records_and_of_room(void) {
    begin(0);
    int records, room;
    quoit_record record;
    size_t count;
    OK(quoit_subscriber_pollable(subscriber, &records));
    OK(quoit_publisher_pollable(publisher, &room));
    GOES_QUIET(records, quoit_read(subscriber, QUOIT_NO_WAIT, &record), QUOIT_EMPTY);
    publish("a");
    TRUE(readable(records, LONG));
    OK(quoit_read_batch(subscriber, QUOIT_NO_WAIT, &record, 1, &count));
    GOES_QUIET(records, quoit_read_batch(subscriber, QUOIT_NO_WAIT, &record, 1, &count), QUOIT_EMPTY);

    count = fill();
    GOES_QUIET(room, quoit_publish(publisher, LARGE, sizeof LARGE, QUOIT_NO_WAIT, NULL), QUOIT_FULL);
    OK(quoit_subscriber_seek(subscriber, QUOIT_FROM_END, 0, NULL));
    TRUE(readable(room, LONG) && publish("b") == 1 + count);
    end();
}

static void listing_copying_and_deleting(void) {
    begin(0);
    quoit_topic *other, *found;
    quoit_store *same;
    quoit_topic_info info = {.size = sizeof info};
    OK(quoit_topic_store(topic, &same));
    OK(quoit_store_create_topic(same, "a", SIZED(quoit_topic_options, .bytes = BYTES, .first_offset = 7), &other));
    OK(quoit_store_close(same));
    OK(quoit_store_topic_at(store, 1, &found));
    OK(quoit_topic_describe(found, &info));
    TEXT(info.name, "t");
    TRUE(info.bytes == BYTES && info.max_record == sizeof LARGE && info.when_full == QUOIT_WHEN_FULL_WAIT);
    OK(quoit_topic_close(found));
    GIVES(quoit_store_topic_at(store, 2, &found), QUOIT_ABSENT, "2 topics");
    GIVES(quoit_store_topic(store, "u", &found), QUOIT_NO_SUCH_TOPIC, "there is no topic \"u\"");

    quoit_topic_counts counts = {.size = sizeof counts};
    quoit_subscriber_info lag = {.size = sizeof lag};
    OK(quoit_topic_import_subscriber(other, "copied", 0));
    OK(quoit_topic_subscriber_at(other, 0, &lag));
    TRUE(strcmp(lag.name, "copied") == 0 && lag.offset == 7 && lag.lag == 0 && lag.pid == -1);
    OK(quoit_topic_delete_subscriber(other, "copied"));
    GIVES(quoit_topic_delete_subscriber(other, "copied"), QUOIT_ABSENT, "no subscriber \"copied\"");
    GIVES(quoit_topic_subscriber_at(other, 0, &lag), QUOIT_ABSENT, "0 subscribers");
    OK(quoit_topic_close(other));

    size_t bytes;
    publish("a"), publish("b");
    OK(quoit_topic_stats(topic, &counts));
    OK(quoit_topic_subscriber_at(topic, 0, &lag));
    OK(quoit_topic_size_of_copy(topic, counts.next_offset, &bytes));
    TRUE(counts.first_offset == 0 && counts.next_offset == 2 && counts.used >= 64 && counts.subscribers == 1);
    TRUE(lag.lag == 2 && lag.pid == getpid() && bytes == BYTES);
    GIVES(quoit_topic_delete_subscriber(topic, "risk"), QUOIT_SUBSCRIBER_IN_USE, "risk");

    quoit_record lent = next(subscriber, "a");
    OK(quoit_topic_delete(topic));
    HOLDS(lent.body, lent.len, "a");
    GIVES(quoit_publish(publisher, "x", 1, QUOIT_FOREVER, NULL), QUOIT_DELETED, "topic \"t\" has been deleted");
    GIVES(quoit_read(subscriber, QUOIT_FOREVER, &lent), QUOIT_DELETED, "");
    GIVES(quoit_topic_stats(topic, &counts), QUOIT_DELETED, "");
    end();
}

static void mistakes_are_refused_and_change_nothing(void) {
    begin(0);
    quoit_topic *other;
    quoit_subscriber *second;
    quoit_publisher *another;
    quoit_record record;
    size_t count;
    MISUSE(quoit_store_create_topic(store, NULL, NULL, &other), "name is NULL");
    MISUSE(quoit_store_create_topic(store, "u", &(quoit_topic_options){.bytes = BYTES}, &other), "size is 0");
    MISUSE(quoit_store_create_topic(store, "u", SIZED(quoit_topic_options, .when_full = 9), &other), "when_full is 9");
    MISUSE(quoit_store_create_topic(store, "u", SIZED(quoit_topic_options, .flags = 1), &other), "flags");
    GIVES(quoit_store_create_topic(store, "u", SIZED(quoit_topic_options, .bytes = 1), &other), QUOIT_INVALID, "4096");
    MISUSE(quoit_publisher_open((void *)queue, NULL, &another), "not a quoit_topic");
    MISUSE(quoit_publisher_open(topic, SIZED(quoit_publisher_options, .idle = 9), &another), "idle is 9");
    MISUSE(quoit_subscriber_open(topic, NULL, NULL, &second), "name is NULL");
    MISUSE(quoit_subscriber_open(topic, "new", NULL, NULL), "is NULL");
    MISUSE(quoit_subscriber_open(topic, "new", SIZED(quoit_subscriber_options, .flags = 2), &second), "flags");
    TRUE(other == NULL && another == NULL && second == NULL);

    MISUSE(quoit_publish((void *)producer, "x", 1, QUOIT_FOREVER, NULL), "not a quoit_publisher");
    MISUSE(quoit_publish(publisher, NULL, 1, QUOIT_FOREVER, NULL), "body is NULL");
    MISUSE(quoit_publish(publisher, "x", 1, -2, NULL), "timeout_ms is -2");
    MISUSE(quoit_publish_batch(publisher, NULL, 1, QUOIT_FOREVER, NULL, NULL), "bodies is NULL");
    MISUSE(quoit_publisher_reserve(publisher, 1, QUOIT_FOREVER, NULL), "body is NULL");
    void *room;
    GIVES(quoit_publisher_reserve(publisher, SIZE_MAX, QUOIT_FOREVER, &room), QUOIT_TOO_LARGE, "the limit is 512");

    TRUE(publish("a") == 0);
    MISUSE(quoit_read((void *)consumer, QUOIT_NO_WAIT, &record), "not a quoit_subscriber");
    MISUSE(quoit_read(subscriber, QUOIT_NO_WAIT, NULL), "record is NULL");
    MISUSE(quoit_read(subscriber, -2, &record), "timeout_ms is -2");
    MISUSE(quoit_read_batch(subscriber, QUOIT_NO_WAIT, &record, 0, &count), "limit is 0");
    MISUSE(quoit_read_batch(subscriber, QUOIT_NO_WAIT, &record, 1, NULL), "count is NULL");
    MISUSE(quoit_subscriber_seek(subscriber, 0, 0, NULL), "from is 0");
    MISUSE(quoit_subscriber_seek(subscriber, QUOIT_FROM_END, 5, NULL), "value is 5");
    MISUSE(quoit_topic_stats(topic, &(quoit_topic_counts){0}), "size is 0");
    GIVES(quoit_topic_subscriber_at(topic, 1, SIZED(quoit_subscriber_info, .lag = 0)), QUOIT_ABSENT, "");
    next(subscriber, "a");
    end();
    MISUSE(quoit_read(subscriber, QUOIT_NO_WAIT, &record), "the subscriber is closed");
    MISUSE(quoit_publisher_close(publisher), "the publisher is closed");
}

int main(void) {
    RUN(every_subscriber_gets_every_record);
    RUN(batches_and_reservations);
    RUN(seeking_and_manual_commits);
    RUN(a_killed_subscriber_resumes);
    RUN(an_overtaken_subscriber_is_told);
    RUN(waits_time_out_or_are_stopped);
    RUN(descriptors_tell_of_records_and_of_room);
    RUN(listing_copying_and_deleting);
    RUN(mistakes_are_refused_and_change_nothing);
}
