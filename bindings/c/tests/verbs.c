// Each call does what its Rust namesake does.

#include "support.h"

#include <linux/magic.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <time.h>

static int on_disk(void) {
    struct statfs here;
    TRUE(statfs(".", &here) == 0);
    return here.f_type != TMPFS_MAGIC;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void stores_and_queues_keep_their_options(void) {
    quoit_store *made;
    quoit_store_options *options = SIZED(quoit_store_options, .capacity = 7, .slot_size = 4096, .heap = 1024,
                                         .peers = 2, .mode = 0640, .flags = QUOIT_STORE_PREFAULT);
    OK(quoit_store_open_or_create("caf\xe9.quoit", options, &made));
    struct stat file;
    TRUE(stat("caf\xe9.quoit", &file) == 0 && (file.st_mode & 0777) == 0640);
    quoit_queue *orders, *found;
    OK(quoit_store_create_queue(made, "ordérs",
                                SIZED(quoit_queue_options, .order = QUOIT_ORDER_FIFO, .max_attempts = QUOIT_UNLIMITED,
                                      .lease_ms = 5000),
                                &orders));
    GIVES(quoit_store_create_queue(made, "ordérs", SIZED(quoit_queue_options, .lease_ms = QUOIT_FOREVER), &found),
          QUOIT_CONFLICT, "ordérs");
    GIVES(quoit_store_queue(made, "nope", &found), QUOIT_NO_SUCH_QUEUE, "ordérs");
    GIVES(quoit_store_queue_at(made, 1, &found), QUOIT_ABSENT, "");
    OK(quoit_store_queue_at(made, 0, &found));
    quoit_queue_info info = {.size = sizeof info};
    OK(quoit_queue_describe(found, &info));
    TEXT(info.name, "ordérs");
    TRUE(info.order == QUOIT_ORDER_FIFO && info.max_attempts == QUOIT_UNLIMITED && info.lease_ms == 5000);
    TRUE(info.max_body == 4096 - 64);
    OK(quoit_queue_describe(queue, &info));
    TRUE(info.order == QUOIT_ORDER_PRIORITY && info.max_attempts == 10 && info.lease_ms == QUOIT_FOREVER);

    quoit_producer *one, *two;
    OK(quoit_producer_open(orders, NULL, &one));
    GIVES(quoit_producer_open(orders, NULL, &two), QUOIT_TOO_MANY_PEERS, "all 2 peers");
    OK(quoit_store_close(made));
    OK(quoit_push(one, NULL, 0, NULL, QUOIT_FOREVER, NULL));
    OK(quoit_queue_store(orders, &made));
    quoit_stats stats = {.size = sizeof stats};
    OK(quoit_store_sync(made));
    OK(quoit_store_stats(made, &stats));
    TRUE(stats.capacity == 7 && stats.ready == 1 && stats.ready_by_priority[4] == 1);
    OK(quoit_store_close(made));
    OK(quoit_queue_close(orders));
    OK(quoit_queue_close(found));
    OK(quoit_producer_close(one));
    unlink("caf\xe9.quoit");
}

static void headers_and_properties_come_back(void) {
    char body[5000] = "mostly zeros";
    quoit_property properties[] = {
        {.name = "width", .type = QUOIT_VALUE_INTEGER, .integer = INT64_MIN},
        {.name = "ratio!", .name_len = 5, .type = QUOIT_VALUE_FLOAT, .real = 0.25},
        {NAMED("text"), .type = QUOIT_VALUE_STRING, .text = "a\0é", .text_len = 4},
        {.type = QUOIT_VALUE_STRING, .text = ""},
    };
    quoit_headers headers = {.size = sizeof headers, .priority = 8, .delay_ms = 3,
                             .flags = QUOIT_MESSAGE_COMPRESSED | QUOIT_MESSAGE_TRANSIENT,
                             .ttl_ms = 600000, .key = "k", .correlation_id = "c", .trace_id = "t",
                             .properties = properties, .property_count = 4};
    quoit_id id, parsed;
    OK(quoit_push(producer, body, sizeof body, &headers, LONG, &id));
    quoit_delivery job;
    OK(quoit_take(consumer, QUOIT_FOREVER, &job));
    quoit_delivery_info info = describe(&job);
    quoit_property found;
    OK(quoit_delivery_property(consumer, &job, "ratio", &found));
    TRUE(found.type == QUOIT_VALUE_FLOAT && found.real == 0.25);
    GIVES(quoit_delivery_property(consumer, &job, "rat", &found), QUOIT_ABSENT, "\"rat\"");

    // Later takes and reads leave earlier pointers alone.
    for (int i = 0; i < 20; i++) {
        push("more");
        quoit_delivery more = take("more");
        TRUE(describe(&more).key.data == NULL && describe(&more).property_count == 0);
    }
    TRUE(describe(&job).key.data == info.key.data);
    TRUE(job.len == sizeof body && memcmp(job.body, body, sizeof body) == 0);
    TRUE(memcmp(&info.id, &id, sizeof id) == 0 && info.priority == 8 && info.flags == QUOIT_MESSAGE_COMPRESSED);
    TRUE(info.delivery_count == 1 && info.requeue_count == 0 && info.delay_ms == 3);
    TRUE(info.queue_timestamp > info.born_timestamp && info.expires_at >= info.born_timestamp + 600000);
    char host[256];
    gethostname(host, sizeof host);
    TEXT(info.born_host, host);
    TEXT(info.destination, "default");
    TEXT(info.key, "k");
    TEXT(info.correlation_id, "c");
    TEXT(info.trace_id, "t");
    TRUE(info.note.data == NULL && info.property_count == 4);
    TRUE(strcmp(info.properties[0].name, "width") == 0 && info.properties[0].integer == INT64_MIN);
    TRUE(info.properties[2].text_len == 4 && memcmp(info.properties[2].text, "a\0é", 5) == 0);
    TRUE(info.properties[3].type == QUOIT_VALUE_STRING && *info.properties[3].text == 0);

    char digits[QUOIT_ID_TEXT_SIZE];
    OK(quoit_id_format(&id, digits, sizeof digits));
    OK(quoit_id_parse(digits, &parsed));
    TRUE(strlen(digits) == 32 && memcmp(&parsed, &id, sizeof id) == 0);
}

// Whether a push with `flags` makes a persistent message, in each form of push.
static int persists(quoit_queue *where, uint32_t flags) {
    quoit_producer *pusher;
    quoit_consumer *taker;
    quoit_ticket *ticket;
    void *room;
    const quoit_headers *headers = flags ? SIZED(quoit_headers, .flags = flags) : NULL;
    OK(quoit_producer_open(where, NULL, &pusher));
    OK(quoit_consumer_open(where, "taker", NULL, &taker));
    OK(quoit_push(pusher, "p", 1, headers, QUOIT_FOREVER, NULL));
    OK(quoit_push_batch(pusher, &(quoit_message){"p", 1, headers}, 1, QUOIT_NO_WAIT, NULL, NULL));
    OK(quoit_submit(pusher, "p", 1, headers, LONG, &ticket));
    OK(quoit_reserve(pusher, 0, headers, LONG, &room));
    OK(quoit_commit(pusher, NULL));
    int persistent = 0;
    for (int i = 0; i < 4; i++) {
        quoit_delivery job;
        quoit_delivery_info info = {.size = sizeof info};
        OK(quoit_take(taker, LONG, &job));
        OK(quoit_delivery_describe(taker, &job, &info));
        persistent += info.flags == QUOIT_MESSAGE_PERSISTENT;
        OK(quoit_finish(taker, &job));
    }
    OK(quoit_ticket_close(ticket));
    OK(quoit_consumer_close(taker));
    OK(quoit_producer_close(pusher));
    TRUE(persistent == 0 || persistent == 4);
    return persistent != 0;
}

static void where_a_store_lives_says_whether_a_push_is_persistent(void) {
    char path[] = "/dev/shm/quoit-c-XXXXXX";
    close(mkstemp(path));
    unlink(path);
    quoit_queue *fleeting;
    quoit_producer *pusher;
    OK(quoit_queue_open_or_create(path, &fleeting));
    OK(quoit_producer_open(fleeting, NULL, &pusher));
    TRUE(!persists(fleeting, 0) && !persists(fleeting, QUOIT_MESSAGE_TRANSIENT));
    quoit_headers *headers = SIZED(quoit_headers, .flags = QUOIT_MESSAGE_PERSISTENT);
    GIVES(quoit_push(pusher, "p", 1, headers, LONG, NULL), QUOIT_NOT_DURABLE, "power cut");
    unlink(path);
    OK(quoit_producer_close(pusher));
    OK(quoit_queue_close(fleeting));

    if (!on_disk()) return;
    TRUE(persists(queue, 0) && persists(queue, QUOIT_MESSAGE_PERSISTENT) && !persists(queue, QUOIT_MESSAGE_TRANSIENT));
}

// Takes "a" from before "b", and says what is next after settling it.
#define SETTLING(call, next, failures)                         \
    do {                                                       \
        push("a"), push("b");                                  \
        quoit_delivery job = take("a");                        \
        OK(call);                                              \
        quoit_delivery first = take(next), second;             \
        OK(quoit_take(consumer, LONG, &second));               \
        quoit_delivery *again = *next == 'b' ? &second : &first; \
        TRUE(describe(again).requeue_count == failures && describe(again).delivery_count == 2); \
        OK(quoit_finish(consumer, &second));                   \
        OK(quoit_finish(consumer, &first));                    \
        COUNTS(queue, 0, 0, 0, 0);                             \
    } while (0)

static void each_way_of_settling_goes_where_it_should(void) {
    SETTLING(quoit_requeue(consumer, &job), "b", 1);
    SETTLING(quoit_requeue_after(consumer, &job, 1), "b", 1);
    SETTLING(quoit_retry_after(consumer, &job, 0, NULL), "b", 1);
    SETTLING(quoit_requeue_silent(consumer, &job), "b", 0);
    SETTLING(quoit_postpone(consumer, &job, 1), "b", 0);
    SETTLING(quoit_release(consumer, &job), "a", 0);
    SETTLING(quoit_fail(consumer, &job, NULL), "a", 1);
    SETTLING(((void)job, quoit_consumer_close(consumer) || quoit_consumer_open(queue, "next", NULL, &consumer)), "a", 1);
    SETTLING(quoit_update(consumer, &job, "new", 3), "new", 0);

    push("a");
    quoit_delivery job = take("a");
    OK(quoit_fail(consumer, &job, "bad \xff"));
    job = take("a");
    TEXT(describe(&job).note, "bad \xef\xbf\xbd");
    OK(quoit_retry_after(consumer, &job, 0, "later"));
    job = take("a");
    TEXT(describe(&job).note, "later");
    OK(quoit_postpone(consumer, &job, INT64_MAX));
    COUNTS(queue, 0, 1, 0, 0);

    quoit_queue *next;
    OK(quoit_store_create_queue(store, "next", NULL, &next));
    push("b");
    job = take("b");
    OK(quoit_forward(consumer, &job, next));
    COUNTS(next, 1, 0, 0, 0);
    OK(quoit_queue_close(next));
}

static void a_part_of_a_decompressed_body_can_be_its_update_or_result(void) {
    char body[3000] = "0123456789";
    quoit_ticket *ticket;
    OK(quoit_submit(producer, body, sizeof body, SIZED(quoit_headers, .flags = QUOIT_MESSAGE_COMPRESSED), 0, &ticket));
    quoit_delivery job;
    OK(quoit_take(consumer, LONG, &job));
    OK(quoit_update(consumer, &job, (const char *)job.body + 2, 2000));
    OK(quoit_take(consumer, LONG, &job));
    OK(quoit_finish_with(consumer, &job, (const char *)job.body + 1, 3));
    quoit_outcome outcome = {.size = sizeof outcome};
    OK(quoit_ticket_wait(ticket, QUOIT_NO_WAIT, &outcome));
    TRUE(outcome.kind == QUOIT_OUTCOME_FINISHED);
    HOLDS(outcome.result, outcome.len, "345");
    OK(quoit_ticket_close(ticket));
}

static void a_transaction_settles_and_pushes(void) {
    quoit_queue *next;
    OK(quoit_store_create_queue(store, "next", NULL, &next));
    push("in");
    quoit_delivery job = take("in");
    quoit_output outputs[] = {{next, {"x", 1, NULL}}, {queue, {"y", 1, SIZED(quoit_headers, .priority = 9)}}};
    quoit_property seen = {NAMED("seen"), .type = QUOIT_VALUE_INTEGER, .integer = 1};
    quoit_id ids[2];
    OK(quoit_commit_transaction(consumer, &job,
                      SIZED(quoit_transaction, .outputs = outputs, .output_count = 2, .forward = queue, .body = "out",
                            .len = 3, .properties = &seen, .property_count = 1, .note = "edited"),
                      ids));
    COUNTS(next, 1, 0, 0, 0);
    job = take("y");
    quoit_delivery_info info = describe(&job);
    TRUE(memcmp(&info.id, &ids[1], sizeof info.id) == 0);
    job = take("out");
    info = describe(&job);
    TEXT(info.note, "edited");
    TRUE(info.property_count == 1);

    quoit_ticket *ticket;
    OK(quoit_queue_ticket(queue, &info.id, &ticket));
    OK(quoit_commit_transaction(consumer, &job, SIZED(quoit_transaction, .result = "done", .result_len = 4), NULL));
    quoit_outcome outcome = {.size = sizeof outcome};
    OK(quoit_ticket_wait(ticket, LONG, &outcome));
    HOLDS(outcome.result, outcome.len, "done");
    OK(quoit_ticket_close(ticket));
    OK(quoit_queue_close(next));
}

static void tickets_and_management(void) {
    quoit_ticket *ticket;
    quoit_id id;
    quoit_outcome outcome = {.size = sizeof outcome};
    push("first");
    OK(quoit_submit(producer, "job", 3, NULL, LONG, &ticket));
    OK(quoit_ticket_id(ticket, &id));
    GIVES(quoit_ticket_wait(ticket, QUOIT_NO_WAIT, &outcome), QUOIT_EMPTY, "no outcome");
    GIVES(quoit_ticket_wait(ticket, 2, &outcome), QUOIT_TIMED_OUT, "timed out");
    OK(quoit_queue_promote(queue, &id));
    quoit_delivery job = take("job");
    OK(quoit_dead_letter(consumer, &job, "no good"));
    OK(quoit_ticket_wait(ticket, QUOIT_FOREVER, &outcome));
    TRUE(outcome.kind == QUOIT_OUTCOME_DEAD && outcome.reason == QUOIT_REASON_REJECTED && outcome.len == 0);
    TEXT(outcome.note, "no good");
    COUNTS(queue, 1, 0, 0, 1);
    OK(quoit_queue_requeue(queue, &id));
    COUNTS(queue, 2, 0, 0, 0);
    OK(quoit_queue_remove(queue, &id));
    OK(quoit_ticket_wait(ticket, QUOIT_NO_WAIT, &outcome));
    TRUE(outcome.kind == QUOIT_OUTCOME_REMOVED && outcome.note.data == NULL);
    OK(quoit_ticket_close(ticket));
    GIVES(quoit_queue_remove(queue, &id), QUOIT_ABSENT, "has no message");
    GIVES(quoit_queue_ticket(queue, &id, &ticket), QUOIT_ABSENT, "has no message");
}

static void batches_say_how_far_they_got(void) {
    quoit_message messages[CAPACITY + 6];
    int numbers[CAPACITY + 6];
    for (int i = 0; i < CAPACITY + 6; i++) numbers[i] = i, messages[i] = (quoit_message){&numbers[i], sizeof i, NULL};
    quoit_id ids[CAPACITY + 6];
    size_t count;
    messages[3].body = NULL;
    MISUSE(quoit_push_batch(producer, messages, 5, QUOIT_FOREVER, ids, &count), "body is NULL");
    TRUE(count == 3);
    messages[3].body = &numbers[3];
    GIVES(quoit_push_batch(producer, messages + 3, CAPACITY, QUOIT_NO_WAIT, ids + 3, &count), QUOIT_FULL, "full");
    TRUE(count == CAPACITY - 3);
    GIVES(quoit_push_batch(producer, messages, 1, 2, NULL, &count), QUOIT_TIMED_OUT, "");
    TRUE(count == 0);

    quoit_delivery jobs[CAPACITY + 6];
    OK(quoit_take_batch(consumer, QUOIT_FOREVER, jobs, 10, &count));
    TRUE(count == 10);
    OK(quoit_take_batch(consumer, QUOIT_NO_WAIT, jobs + 10, CAPACITY - 4, &count));
    TRUE(count == CAPACITY - 10);
    GIVES(quoit_take_batch(consumer, QUOIT_NO_WAIT, jobs, 1, &count), QUOIT_EMPTY, "no message");
    GIVES(quoit_take_batch(consumer, 2, jobs, 1, &count), QUOIT_TIMED_OUT, "");
    for (int step = 0; step < CAPACITY; step++) {
        int i = step * 37 % CAPACITY;
        quoit_id id = describe(&jobs[i]).id;
        TRUE(memcmp(jobs[i].body, &i, sizeof i) == 0 && memcmp(&id, &ids[i], sizeof id) == 0);
        OK(quoit_finish(consumer, &jobs[i]));
    }
    COUNTS(queue, 0, 0, 0, 0);
}

static void reservations_commit_or_give_their_room_back(void) {
    void *room;
    for (int i = 0; i < 3 * CAPACITY; i++) {
        OK(quoit_reserve(producer, 30000, NULL, QUOIT_NO_WAIT, &room));
        OK(quoit_abort(producer));
    }
    quoit_id id;
    OK(quoit_reserve(producer, 2, SIZED(quoit_headers, .key = "k"), QUOIT_NO_WAIT, &room));
    memcpy(room, "hi", 2);
    COUNTS(queue, 0, 0, 0, 0);
    OK(quoit_commit(producer, &id));
    quoit_delivery job = take("hi");
    quoit_delivery_info info = describe(&job);
    TEXT(info.key, "k");
    TRUE(memcmp(&info.id, &id, sizeof id) == 0);
    for (int i = 1; i < CAPACITY; i++) push("filler");
    GIVES(quoit_reserve(producer, 1, NULL, QUOIT_NO_WAIT, &room), QUOIT_FULL, "");
    GIVES(quoit_reserve(producer, 1, SIZED(quoit_headers, .key = "k"), QUOIT_NO_WAIT, &room), QUOIT_FULL, "");
    GIVES(quoit_reserve(producer, 1, NULL, 2, &room), QUOIT_TIMED_OUT, "");
    GIVES(quoit_reserve(producer, SIZE_MAX, NULL, 2, &room), QUOIT_TOO_LARGE, "the limit is");
    TRUE(room == NULL);
}

static void a_reservation_can_be_committed_shorter(void) {
    MISUSE(quoit_truncate(producer, 0), "no reservation");
    for (size_t len = 10; len <= 10000; len *= 1000) {
        void *room;
        OK(quoit_reserve(producer, len, NULL, QUOIT_NO_WAIT, &room));
        memcpy(room, "hi there", 8);
        OK(quoit_truncate(producer, 2));
        MISUSE(quoit_truncate(producer, 3), "only 2 bytes");
        OK(quoit_commit(producer, NULL));
        take("hi");
    }
}

static void a_consumer_can_filter_span_queues_and_have_a_cap(void) {
    quoit_queue *other;
    quoit_producer *pusher;
    quoit_consumer *picky;
    quoit_property big = {NAMED("size"), .type = QUOIT_VALUE_INTEGER, .integer = 9};
    OK(quoit_store_create_queue(store, "other", NULL, &other));
    OK(quoit_producer_open(other, SIZED(quoit_producer_options, .idle = QUOIT_IDLE_YIELD), &pusher));
    OK(quoit_consumer_open(queue, "picky",
                           SIZED(quoit_consumer_options, .max_in_flight = 1, .other_queues = &other,
                                 .other_queue_count = 1, .key = "k", .properties = &big, .property_count = 1),
                           &picky));
    OK(quoit_push(producer, "no", 2, SIZED(quoit_headers, .key = "k"), 0, NULL));
    OK(quoit_push(producer, "no", 2, SIZED(quoit_headers, .properties = &big, .property_count = 1), 0, NULL));
    OK(quoit_push(pusher, "yes", 3, SIZED(quoit_headers, .key = "k", .properties = &big, .property_count = 1), 0, NULL));
    quoit_delivery job, second;
    OK(quoit_take(picky, QUOIT_NO_WAIT, &job));
    HOLDS(job.body, job.len, "yes");
    GIVES(quoit_take(picky, QUOIT_NO_WAIT, &second), QUOIT_IN_FLIGHT_CAP, "cap");
    OK(quoit_finish(picky, &job));
    GIVES(quoit_take(picky, QUOIT_NO_WAIT, &second), QUOIT_EMPTY, "");
    OK(quoit_consumer_close(picky));
    OK(quoit_producer_close(pusher));
    OK(quoit_queue_close(other));
}

static void a_holder_that_lost_its_message_is_told(void) {
    quoit_id id = push("slow");
    quoit_delivery job = take("slow");
    OK(quoit_progress(consumer, &job));
    OK(quoit_queue_remove(queue, &id));
    OK(quoit_store_maintain(store));
    GIVES(quoit_progress(consumer, &job), QUOIT_LOST, "no longer held");
    HOLDS(job.body, job.len, "slow");
    GIVES(quoit_finish(consumer, &job), QUOIT_LOST, "");
    MISUSE(quoit_finish(consumer, &job), "already settled");
}

static void whatever_has_a_length_of_zero_is_empty(void) {
    // It has no zero byte, so valgrind would see it read as a string.
    char *slice = memcpy(malloc(3), "abc", 3);
    quoit_property empty[] = {{NAMED("slice"), .type = QUOIT_VALUE_STRING, .text = slice},
                              {NAMED("null"), .type = QUOIT_VALUE_STRING}};
    quoit_ticket *ticket;
    OK(quoit_submit(producer, slice, 0, SIZED(quoit_headers, .properties = empty, .property_count = 2), 0, &ticket));
    quoit_delivery job = take("");
    quoit_delivery_info info = describe(&job);
    TRUE(info.property_count == 2 && info.properties[0].text_len == 0 && info.properties[1].text_len == 0);
    OK(quoit_update(consumer, &job, slice, 3));
    job = take("abc");
    OK(quoit_commit_transaction(consumer, &job, SIZED(quoit_transaction, .forward = queue, .body = slice), NULL));
    job = take("");
    OK(quoit_finish_with(consumer, &job, slice, 0));
    quoit_outcome outcome = {.size = sizeof outcome};
    OK(quoit_ticket_wait(ticket, LONG, &outcome));
    TRUE(outcome.kind == QUOIT_OUTCOME_FINISHED && outcome.len == 0);
    OK(quoit_ticket_close(ticket));
    free(slice);
}

static void a_boolean_comes_back_and_is_not_an_integer(void) {
    quoit_property one = {NAMED("p"), .type = QUOIT_VALUE_INTEGER, .integer = 1};
    quoit_property truths[] = {{NAMED("p"), .type = QUOIT_VALUE_BOOLEAN, .integer = 256},
                               {NAMED("q"), .type = QUOIT_VALUE_BOOLEAN}};
    OK(quoit_push(producer, "one", 3, SIZED(quoit_headers, .properties = &one, .property_count = 1), 0, NULL));
    OK(quoit_push(producer, "true", 4, SIZED(quoit_headers, .properties = truths, .property_count = 2), 0, NULL));
    OK(quoit_consumer_close(consumer));
    OK(quoit_consumer_open(queue, "picky", SIZED(quoit_consumer_options, .properties = truths, .property_count = 1),
                           &consumer));
    quoit_delivery job = take("true");
    const quoit_property *found = describe(&job).properties;
    TRUE(found[0].type == QUOIT_VALUE_BOOLEAN && found[0].integer == 1);
    TRUE(found[1].type == QUOIT_VALUE_BOOLEAN && found[1].integer == 0);
}

static void a_retry_waits_and_keeps_the_order_of_a_fifo_queue(void) {
    OK(quoit_producer_close(producer));
    OK(quoit_consumer_close(consumer));
    OK(quoit_queue_close(queue));
    OK(quoit_store_create_queue(store, "account", SIZED(quoit_queue_options, .order = QUOIT_ORDER_FIFO), &queue));
    OK(quoit_producer_open(queue, NULL, &producer));
    OK(quoit_consumer_open(queue, "tester", NULL, &consumer));
    push("debit"), push("close");
    quoit_delivery job = take("debit");
    double start = now();
    OK(quoit_retry(consumer, &job, "the database is down"));
    job = take("debit");
    TRUE(now() - start >= 0.99 && describe(&job).requeue_count == 1);
    TEXT(describe(&job).note, "the database is down");
    take("close");
}

static void a_message_that_would_expire_first_is_refused(void) {
    GIVES(quoit_push(producer, "a", 1, SIZED(quoit_headers, .delay_ms = 2000, .ttl_ms = 1000), 0, NULL), QUOIT_EXPIRED, "");
    COUNTS(queue, 0, 0, 0, 0);
    OK(quoit_push(producer, "now", 3, SIZED(quoit_headers, .delay_ms = -10, .ttl_ms = 0), 0, NULL));
    COUNTS(queue, 1, 0, 0, 0);
    quoit_delivery job = take("now");
    TRUE(describe(&job).expires_at == 0);
    OK(quoit_postpone(consumer, &job, -10));
    COUNTS(queue, 1, 0, 0, 0);
}

static void *make_room_late(void *unused) {
    usleep(300000);
    for (int i = 0; i < 2; i++) {
        quoit_delivery job = take("filler");
        OK(quoit_finish(consumer, &job));
    }
    return unused;
}

static void a_time_to_live_counts_from_the_call(void) {
    for (int i = 0; i < CAPACITY; i++) push("filler");
    quoit_message batch[] = {{"kept", 4, NULL}, {"stale", 5, SIZED(quoit_headers, .ttl_ms = 50)}};
    pthread_t thread;
    size_t pushed;
    TRUE(pthread_create(&thread, NULL, make_room_late, NULL) == 0);
    GIVES(quoit_push_batch(producer, batch, 2, LONG, NULL, &pushed), QUOIT_EXPIRED, "");
    TRUE(pthread_join(thread, NULL) == 0 && pushed == 1);
}

static void finished_work_is_not_run_again_for_lack_of_room(void) {
    enum { BODY = 5 << 20, RESULT = 2 << 20 };
    quoit_queue *large;
    quoit_producer *pusher;
    quoit_consumer *taker;
    quoit_ticket *tickets[3];
    OK(quoit_queue_open_or_create("large.quoit", &large));
    OK(quoit_producer_open(large, NULL, &pusher));
    OK(quoit_consumer_open(large, "taker", NULL, &taker));
    char *body = malloc(BODY);
    for (int i = 0; i < BODY; i++) body[i] = (char)(i % 251);
    for (int i = 0; i < 3; i++) OK(quoit_submit(pusher, body, BODY, NULL, QUOIT_NO_WAIT, &tickets[i]));
    quoit_delivery job;
    // Each result is a part of the body whose room it needs.
    for (int i = 0; i < 3; i++) {
        OK(quoit_take(taker, QUOIT_NO_WAIT, &job));
        OK(quoit_finish_with(taker, &job, (const char *)job.body + 1 + i, RESULT));
    }
    quoit_outcome outcome = {.size = sizeof outcome};
    for (int i = 0; i < 3; i++) {
        OK(quoit_ticket_wait(tickets[i], QUOIT_NO_WAIT, &outcome));
        TRUE(outcome.len == RESULT && memcmp(outcome.result, body + 1 + i, RESULT) == 0);
        OK(quoit_ticket_close(tickets[i]));
    }
    COUNTS(large, 0, 0, 0, 0);

    OK(quoit_submit(producer, "small", 5, NULL, QUOIT_NO_WAIT, &tickets[0]));
    job = take("small");
    GIVES(quoit_finish_with(consumer, &job, body, RESULT), QUOIT_TOO_LARGE, "");
    OK(quoit_ticket_wait(tickets[0], QUOIT_NO_WAIT, &outcome));
    TRUE(outcome.kind == QUOIT_OUTCOME_RESULT_LOST && outcome.len == 0);
    COUNTS(queue, 0, 0, 0, 0);
    OK(quoit_ticket_close(tickets[0]));
    OK(quoit_consumer_close(taker));
    OK(quoit_producer_close(pusher));
    OK(quoit_queue_close(large));
    free(body);
    unlink("large.quoit");
}

static void a_push_into_a_deleted_file_fails(void) {
    push("a");
    unlink("test.quoit");
    if (on_disk()) GIVES(quoit_push(producer, "b", 1, NULL, LONG, NULL), QUOIT_REPLACED, "test.quoit");
    quoit_headers *transient = SIZED(quoit_headers, .flags = QUOIT_MESSAGE_TRANSIENT);
    quoit_status status;
    while ((status = quoit_push(producer, "b", 1, transient, QUOIT_NO_WAIT, NULL)) == QUOIT_OK) usleep(100000);
    GIVES(status, QUOIT_REPLACED, "test.quoit");
}

int main(void) {
    RUN(stores_and_queues_keep_their_options);
    RUN(headers_and_properties_come_back);
    RUN(where_a_store_lives_says_whether_a_push_is_persistent);
    RUN(each_way_of_settling_goes_where_it_should);
    RUN(a_part_of_a_decompressed_body_can_be_its_update_or_result);
    RUN(a_transaction_settles_and_pushes);
    RUN(tickets_and_management);
    RUN(batches_say_how_far_they_got);
    RUN(reservations_commit_or_give_their_room_back);
    RUN(a_reservation_can_be_committed_shorter);
    RUN(a_consumer_can_filter_span_queues_and_have_a_cap);
    RUN(a_holder_that_lost_its_message_is_told);
    RUN(whatever_has_a_length_of_zero_is_empty);
    RUN(a_boolean_comes_back_and_is_not_an_integer);
    RUN(a_retry_waits_and_keeps_the_order_of_a_fifo_queue);
    RUN(a_message_that_would_expire_first_is_refused);
    RUN(a_time_to_live_counts_from_the_call);
    RUN(finished_work_is_not_run_again_for_lack_of_room);
    RUN(a_push_into_a_deleted_file_fails);
}
