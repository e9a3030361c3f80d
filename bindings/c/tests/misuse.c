// Wrong calls give codes, name their cause, and lose nothing.

#include "support.h"

// Every call that takes a handle, given `h` in its place and good arguments otherwise.
static void refused_everywhere(void *h, const char *words) {
    push("job");
    quoit_delivery job = take("job"), taken;
    quoit_id id = describe(&job).id;
    quoit_property property;
    size_t count;
    void *made[1];
#define OUT (void *)made
    MISUSE(quoit_store_stats(h, SIZED(quoit_stats)), words);
    MISUSE(quoit_store_maintain(h), words);
    MISUSE(quoit_store_sync(h), words);
    MISUSE(quoit_store_describe(h, SIZED(quoit_store_info)), words);
    MISUSE(quoit_store_resize(h, SIZED(quoit_store_sizes)), words);
    MISUSE(quoit_store_backup(h, "never.quoit", NULL), words);
    MISUSE(quoit_store_create_queue(h, "q", NULL, OUT), words);
    MISUSE(quoit_store_queue(h, "q", OUT), words);
    MISUSE(quoit_store_queue_at(h, 0, OUT), words);
    MISUSE(quoit_queue_store(h, OUT), words);
    MISUSE(quoit_queue_describe(h, SIZED(quoit_queue_info)), words);
    MISUSE(quoit_queue_stats(h, SIZED(quoit_stats)), words);
    MISUSE(quoit_queue_ready(h, &count), words);
    MISUSE(quoit_queue_set(h, SIZED(quoit_queue_options, .limit = 1)), words);
    MISUSE(quoit_queue_close_to_pushes(h), words);
    MISUSE(quoit_queue_reopen(h), words);
    MISUSE(quoit_queue_wait(h, 0), words);
    MISUSE(quoit_queue_delete(h), words);
    MISUSE(quoit_queue_force_delete(h), words);
    MISUSE(quoit_queue_remove(h, &id), words);
    MISUSE(quoit_queue_promote(h, &id), words);
    MISUSE(quoit_queue_requeue(h, &id), words);
    MISUSE(quoit_queue_ticket(h, &id, OUT), words);
    MISUSE(quoit_producer_open(h, NULL, OUT), words);
    MISUSE(quoit_producer_stopper(h, OUT), words);
    MISUSE(quoit_consumer_open(h, "c", NULL, OUT), words);
    MISUSE(quoit_consumer_stopper(h, OUT), words);
    for (int timeout = -1; timeout <= 1; timeout++) {
        MISUSE(quoit_push(h, "a", 1, NULL, timeout, NULL), words);
        MISUSE(quoit_take(h, timeout, &taken), words);
    }
    MISUSE(quoit_push_batch(h, NULL, 0, 0, NULL, NULL), words);
    MISUSE(quoit_submit(h, "a", 1, NULL, 0, OUT), words);
    MISUSE(quoit_reserve(h, 1, NULL, 0, made), words);
    MISUSE(quoit_commit(h, NULL), words);
    MISUSE(quoit_abort(h), words);
    MISUSE(quoit_take_batch(h, 0, &taken, 1, &count), words);
    MISUSE(quoit_delivery_describe(h, &job, SIZED(quoit_delivery_info)), words);
    MISUSE(quoit_delivery_property(h, &job, "p", &property), words);
    MISUSE(quoit_finish(h, &job), words);
    MISUSE(quoit_finish_with(h, &job, "", 0), words);
    MISUSE(quoit_requeue(h, &job), words);
    MISUSE(quoit_requeue_after(h, &job, 1), words);
    MISUSE(quoit_retry_after(h, &job, 1, NULL), words);
    MISUSE(quoit_requeue_silent(h, &job), words);
    MISUSE(quoit_postpone(h, &job, 1), words);
    MISUSE(quoit_release(h, &job), words);
    MISUSE(quoit_fail(h, &job, NULL), words);
    MISUSE(quoit_update(h, &job, "", 0), words);
    MISUSE(quoit_forward(h, &job, queue), words);
    MISUSE(quoit_forward(consumer, &job, h), words);
    MISUSE(quoit_dead_letter(h, &job, NULL), words);
    MISUSE(quoit_progress(h, &job), words);
    MISUSE(quoit_commit_transaction(h, &job, SIZED(quoit_transaction), NULL), words);
    MISUSE(quoit_ticket_id(h, &id), words);
    MISUSE(quoit_ticket_stopper(h, OUT), words);
    MISUSE(quoit_ticket_wait(h, 0, SIZED(quoit_outcome)), words);
    int fd = 0;
    MISUSE(quoit_producer_pollable(h, &fd), words);
    MISUSE(quoit_consumer_pollable(h, &fd), words);
    MISUSE(quoit_ticket_pollable(h, &fd), words);
    TRUE(made[0] == NULL && fd == -1);
    OK(quoit_finish(consumer, &job));
    COUNTS(queue, 0, 0, 0, 0);
}

static void null_handles(void) {
    refused_everywhere(NULL, "is NULL");
    MISUSE(quoit_stopper_stop(NULL), "stopper is NULL");
    MISUSE(quoit_stopper_reset(NULL), "stopper is NULL");
    OK(quoit_store_close(NULL) | quoit_queue_close(NULL) | quoit_producer_close(NULL) | quoit_consumer_close(NULL) |
       quoit_ticket_close(NULL) | quoit_stopper_close(NULL));
}

static void handles_of_the_wrong_kind(void) {
    quoit_stopper *stopper;
    OK(quoit_consumer_stopper(consumer, &stopper));
    refused_everywhere(stopper, "is not a quoit_");
    MISUSE(quoit_stopper_stop((void *)consumer), "is not a quoit_stopper");
    MISUSE(quoit_consumer_close((void *)stopper), "is not a quoit_consumer");
    OK(quoit_stopper_close(stopper));
}

static void closed_handles(void) {
    quoit_producer *closed;
    OK(quoit_producer_open(queue, NULL, &closed));
    OK(quoit_producer_close(closed));
    // Enough to turn over the retired handles, and then one that is still among them.
    for (int i = 0; i < 600; i++) {
        quoit_queue *again;
        OK(quoit_store_queue(store, "default", &again));
        OK(quoit_queue_close(again));
        if (i == 200) {
            MISUSE(quoit_push(closed, "a", 1, NULL, 0, NULL), "the producer is closed");
            MISUSE(quoit_producer_close(closed), "the producer is closed");
        }
    }
}

static void null_and_wrong_arguments(void) {
    quoit_store *no_store;
    quoit_queue *no_queue;
    quoit_consumer *no_consumer;
    quoit_id id;
    char digits[32];
    size_t count;
    MISUSE(quoit_store_open(NULL, NULL, &no_store), "path is NULL");
    MISUSE(quoit_store_create("never.quoit", NULL, NULL), "the place for the store is NULL");
    MISUSE(quoit_store_create("never.quoit", SIZED(quoit_store_options, .flags = 64), &no_store), "0x40");
    GIVES(quoit_store_create("never.quoit", SIZED(quoit_store_options, .mode = 660), &no_store), QUOIT_INVALID, "mode");
    TRUE(access("never.quoit", F_OK) != 0);
    MISUSE(quoit_queue_open(NULL, &no_queue), "path is NULL");
    MISUSE(quoit_store_queue(store, NULL, &no_queue), "name is NULL");
    MISUSE(quoit_store_create_queue(store, "\xff", NULL, &no_queue), "name is not UTF-8");
    MISUSE(quoit_store_create_queue(store, "q", SIZED(quoit_queue_options, .order = 7), &no_queue), "order is 7");
    MISUSE(quoit_store_create_queue(store, "q", SIZED(quoit_queue_options, .max_attempts = -2), &no_queue), "is -2");
    MISUSE(quoit_store_create_queue(store, "q", SIZED(quoit_queue_options, .lease_ms = -2), &no_queue), "lease_ms");
    GIVES(quoit_store_create_queue(store, "", NULL, &no_queue), QUOIT_INVALID, "empty");
    MISUSE(quoit_consumer_open(queue, "c", SIZED(quoit_consumer_options, .idle = 9), &no_consumer), "idle is 9");
    MISUSE(quoit_queue_stats(queue, NULL), "quoit_stats is NULL");
    MISUSE(quoit_queue_remove(queue, NULL), "id is NULL");
    GIVES(quoit_id_parse("abc", &id), QUOIT_INVALID, "32 hex digits");

    MISUSE(quoit_push(producer, NULL, 3, NULL, 0, NULL), "body is NULL, with a length of 3");
    MISUSE(quoit_push(producer, "a", (size_t)-1, NULL, 0, NULL), "body has a length of -1");
    MISUSE(quoit_push(producer, "a", 1, NULL, -5, NULL), "timeout_ms is -5");
    MISUSE(quoit_push(producer, "a", 1, SIZED(quoit_headers, .flags = 8), 0, NULL), "0x8");
    uint32_t both = QUOIT_MESSAGE_PERSISTENT | QUOIT_MESSAGE_TRANSIENT;
    MISUSE(quoit_push(producer, "a", 1, SIZED(quoit_headers, .flags = both), 0, NULL), "both persistent and transient");
    MISUSE(quoit_push(producer, "a", 1, SIZED(quoit_headers, .key = "\xc3"), 0, NULL), "key is not UTF-8");
    MISUSE(quoit_push(producer, "a", 1, SIZED(quoit_headers, .property_count = 1), 0, NULL), "properties is NULL");
    MISUSE(quoit_push(producer, "a", 1, SIZED(quoit_headers, .ttl_ms = -1), 0, NULL), "ttl_ms is -1");
    MISUSE(quoit_producer_pollable(producer, NULL), "fd is NULL");
    MISUSE(quoit_consumer_pollable(consumer, NULL), "fd is NULL");
    quoit_property unmeasured = {.name = "p", .type = QUOIT_VALUE_STRING, .text = "text"};
    MISUSE(quoit_push(producer, "a", 1, SIZED(quoit_headers, .properties = &unmeasured, .property_count = 1), 0, NULL),
           "text_len and name_len are both 0");
    quoit_property untyped = {NAMED("p")};
    MISUSE(quoit_push(producer, "a", 1, SIZED(quoit_headers, .properties = &untyped, .property_count = 1), 0, NULL),
           "type is 0");
    static char large[1 << 17];
    GIVES(quoit_push(producer, large, sizeof large, NULL, QUOIT_FOREVER, NULL), QUOIT_TOO_LARGE, "131072 bytes");
    MISUSE(quoit_reserve(producer, 1, NULL, 0, NULL), "body is NULL");
    MISUSE(quoit_submit(producer, "a", 1, NULL, 0, NULL), "ticket is NULL");
    COUNTS(queue, 0, 0, 0, 0);

    id = push("job");
    MISUSE(quoit_id_format(&id, digits, sizeof digits), "needs 33");
    MISUSE(quoit_id_format(&id, NULL, 33), "buffer is NULL");
    MISUSE(quoit_take(consumer, 0, NULL), "delivery is NULL");
    quoit_delivery job;
    MISUSE(quoit_take_batch(consumer, 0, NULL, 4, &count), "deliveries is NULL");
    MISUSE(quoit_take_batch(consumer, 0, &job, 1, NULL), "count is NULL");
    MISUSE(quoit_take_batch(consumer, 0, &job, 0, &count), "limit is 0");
    job = take("job");
    MISUSE(quoit_finish(consumer, NULL), "delivery is NULL");
    MISUSE(quoit_finish_with(consumer, &job, NULL, 1), "result is NULL");
    MISUSE(quoit_update(consumer, &job, NULL, 1), "body is NULL");
    MISUSE(quoit_commit_transaction(consumer, &job, NULL, NULL), "transaction is NULL");
    MISUSE(quoit_commit_transaction(consumer, &job, SIZED(quoit_transaction, .output_count = 1), NULL), "outputs is NULL");
    TRUE(describe(&job).delivery_count == 1);
    OK(quoit_finish(consumer, &job));
}

static void files_that_are_not_stores(void) {
    quoit_store *none = store;
    GIVES(quoit_store_open("missing.quoit", NULL, &none), QUOIT_NOT_FOUND, "quoit create missing.quoit");
    TRUE(none == NULL);
    GIVES(quoit_store_create("test.quoit", NULL, &none), QUOIT_ALREADY_EXISTS, "test.quoit");
    FILE *text = fopen("text.txt", "w");
    fputs("This is a shopping list.\n", text);
    fclose(text);
    GIVES(quoit_store_open_or_create("text.txt", NULL, &none), QUOIT_NOT_A_STORE, "text.txt");
    errno = 0;
    GIVES(quoit_store_create("text.txt/below.quoit", NULL, &none), QUOIT_IO, "Not a directory");
    TRUE(errno == ENOTDIR);
    unlink("text.txt");
}

static void structs_of_other_releases(void) {
    struct {
        quoit_headers known;
        uint64_t newer;
    } headers = {{.size = sizeof headers, .priority = 7}, 0};
    OK(quoit_push(producer, "a", 1, &headers.known, 0, NULL));
    headers.newer = 1;
    MISUSE(quoit_push(producer, "a", 1, &headers.known, 0, NULL), "a field that this release does not know");
    MISUSE(quoit_push(producer, "a", 1, &(quoit_headers){.priority = 7}, 0, NULL), "set it to sizeof(quoit_headers)");

    struct {
        quoit_stats known;
        uint64_t newer, beyond;
    } stats = {{.size = sizeof stats - 8}, 5, 6};
    OK(quoit_queue_stats(queue, &stats.known));
    TRUE(stats.known.size == sizeof stats - 8 && stats.known.ready_by_priority[6] == 1);
    TRUE(stats.newer == 0 && stats.beyond == 6);
    MISUSE(quoit_queue_stats(queue, &(quoit_stats){.size = sizeof(void *)}), "quoit_stats.size is 8");
    MISUSE(quoit_queue_stats(queue, &(quoit_stats){.size = SIZE_MAX}), "quoit_stats.size");
}

// These sizes are those of the first release that had each struct, and must stay as they are when a struct grows.
// Each ends where its allocation does, so valgrind sees any access beyond it.
static void structs_of_the_first_release(void) {
    size_t *made = NULL;
#define FIRST(bytes) (free(made), made = calloc(1, bytes), *made = bytes, (void *)made)
    quoit_store *same_store;
    quoit_queue *same_queue;
    quoit_producer *pusher;
    quoit_consumer *taker;
    quoit_ticket *ticket;
    quoit_delivery job;
    OK(quoit_store_open("test.quoit", FIRST(48), &same_store));
    OK(quoit_store_create_queue(same_store, "default", FIRST(24), &same_queue));
    OK(quoit_queue_describe(same_queue, FIRST(48)));
    OK(quoit_queue_stats(same_queue, FIRST(144)));
    OK(quoit_store_describe(same_store, FIRST(56)));
    OK(quoit_store_resize(same_store, FIRST(40)));
    OK(quoit_producer_open(same_queue, FIRST(16), &pusher));
    OK(quoit_consumer_open(same_queue, "old", FIRST(64), &taker));
    OK(quoit_submit(pusher, "a", 1, FIRST(72), 0, &ticket));
    OK(quoit_take(taker, 0, &job));
    OK(quoit_delivery_describe(taker, &job, FIRST(184)));
    OK(quoit_commit_transaction(taker, &job, FIRST(88), NULL));
    OK(quoit_ticket_wait(ticket, 0, FIRST(48)));
    OK(quoit_ticket_close(ticket) | quoit_consumer_close(taker) | quoit_producer_close(pusher));
    OK(quoit_queue_close(same_queue) | quoit_store_close(same_store));
    free(made);
}

static void a_delivery_is_settled_once_and_by_its_own_consumer(void) {
    quoit_consumer *other;
    OK(quoit_consumer_open(queue, "other", NULL, &other));
    push("a"), push("b"), push("c");
    quoit_delivery mine = take("a"), copy = mine, theirs;
    OK(quoit_take(other, 0, &theirs));
    MISUSE(quoit_finish(other, &mine), "another consumer's");
    MISUSE(quoit_finish(consumer, &theirs), "another consumer's");
    MISUSE(quoit_finish(consumer, &(quoit_delivery){0}), "does not hold");
    MISUSE(quoit_finish(consumer, &(quoit_delivery){.token = {UINT64_MAX, 1}}), "does not hold");
    OK(quoit_finish(consumer, &copy));
    MISUSE(quoit_finish(consumer, &mine), "already settled");
    MISUSE(quoit_delivery_describe(consumer, &mine, SIZED(quoit_delivery_info)), "already settled");
    // The next delivery has the same place in the consumer's table.
    take("c");
    MISUSE(quoit_finish(consumer, &mine), "already settled");
    COUNTS(queue, 0, 0, 2, 0);

    OK(quoit_consumer_close(other));
    MISUSE(quoit_finish(other, &theirs), "the consumer is closed");
    COUNTS(queue, 1, 0, 1, 0);
}

static void a_reservation_has_its_producer_to_itself(void) {
    void *room, *second;
    MISUSE(quoit_commit(producer, NULL), "no reservation");
    OK(quoit_reserve(producer, 1, NULL, 0, &room));
    GIVES(quoit_reserve(producer, 1, NULL, 0, &second), QUOIT_BUSY, "commit or abort");
    GIVES(quoit_push(producer, "a", 1, NULL, 0, NULL), QUOIT_BUSY, "commit or abort");
    GIVES(quoit_push_batch(producer, &(quoit_message){"a", 1, NULL}, 1, 0, NULL, NULL), QUOIT_BUSY, "");
    *(char *)room = 'r';
    OK(quoit_commit(producer, NULL));
    MISUSE(quoit_commit(producer, NULL), "no reservation");
    MISUSE(quoit_abort(producer), "no reservation");
    take("r");
    for (int i = 0; i < CAPACITY; i++) {
        OK(quoit_reserve(producer, 30000, NULL, 0, &room));
        OK(quoit_producer_close(producer));
        OK(quoit_producer_open(queue, NULL, &producer));
    }
    COUNTS(queue, 0, 0, 1, 0);
}

static void fail_at_exit(void) {
    if (quoit_stopper_stop(NULL) != QUOIT_MISUSE || !*quoit_last_error()) _exit(1);
}

int main(void) {
    atexit(fail_at_exit);
    RUN(null_handles);
    RUN(handles_of_the_wrong_kind);
    RUN(closed_handles);
    RUN(null_and_wrong_arguments);
    RUN(files_that_are_not_stores);
    RUN(structs_of_other_releases);
    RUN(structs_of_the_first_release);
    RUN(a_delivery_is_settled_once_and_by_its_own_consumer);
    RUN(a_reservation_has_its_producer_to_itself);
}
