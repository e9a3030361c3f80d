// Ordered groups, de-duplication, fair shares and results by id.

#include "support.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#define SET(...) quoit_queue_set(queue, SIZED(quoit_queue_options, __VA_ARGS__))
#define HEADERS(...) SIZED(quoit_headers, __VA_ARGS__)
#define SAME(a, b) (memcmp(&(a), &(b), sizeof(quoit_id)) == 0)

static quoit_id push_with(const char *body, const quoit_headers *headers) {
    quoit_id id;
    OK(quoit_push(producer, body, strlen(body), headers, QUOIT_NO_WAIT, &id));
    return id;
}

static int was_duplicate(void) {
    int duplicate;
    OK(quoit_producer_was_duplicate(producer, &duplicate));
    return duplicate;
}

static quoit_standing standing_of(quoit_id id) {
    quoit_standing standing = {.size = sizeof standing};
    OK(quoit_store_standing(store, &id, &standing));
    return standing;
}

static quoit_queue_info settings_of(const quoit_queue *queue) {
    quoit_queue_info info = {.size = sizeof info};
    OK(quoit_queue_describe(queue, &info));
    return info;
}

static void finish(const char *body) {
    quoit_delivery job = take(body);
    OK(quoit_finish(consumer, &job));
}

// Runs `work` in another process, with handles of its own.
static pid_t elsewhere(void (*work)(void)) {
    pid_t child = fork();
    if (child != 0) return child;
    OK(quoit_store_open("test.quoit", NULL, &store));
    OK(quoit_store_queue(store, "default", &queue));
    OK(quoit_producer_open(queue, NULL, &producer));
    OK(quoit_consumer_open(queue, "other", NULL, &consumer));
    work();
    execlp("true", "true", NULL);
    _exit(1);
}

static void join(pid_t child) {
    int status;
    TRUE(waitpid(child, &status, 0) == child && status == 0);
}

static void hold_open(void) {
    quoit_delivery job = take("open");
    OK(quoit_progress_with(consumer, &job, "half way"));
    sleep(LONG / 1000);
}

static void a_group_keeps_its_order_through_a_kill(void) {
    quoit_id first = push_with("open", HEADERS(.group = "a"));
    pid_t child = elsewhere(hold_open);
    for (int waited = 0; standing_of(first).progress_len == 0; waited += 5, usleep(5000)) TRUE(waited < LONG);
    TRUE(standing_of(first).kind == QUOIT_STANDING_RUNNING && strcmp(standing_of(first).progress, "half way") == 0);
    push_with("close", HEADERS(.group = "a", .priority = 9));
    push_with("other", HEADERS(.group = "b"));
    finish("other");
    quoit_delivery job;
    GIVES(quoit_take(consumer, QUOIT_NO_WAIT, &job), QUOIT_EMPTY, "");

    TRUE(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    job = take("open");
    TEXT(describe(&job).group, "a");
    TRUE(describe(&job).dedup.data == NULL && standing_of(first).progress_len == 0);
    OK(quoit_finish(consumer, &job));
    finish("close");
}

static void push_the_order(void) {
    push_with("pay", HEADERS(.dedup = "order"));
    TRUE(!was_duplicate());
}

static void every_way_of_pushing_finds_a_known_key(void) {
    join(elsewhere(push_the_order));
    quoit_headers *order = HEADERS(.dedup = "order");
    quoit_id first = push_with("again", order), id;
    TRUE(was_duplicate());
    push_with("new", HEADERS(.dedup = "new"));
    TRUE(!was_duplicate());

    void *room;
    OK(quoit_reserve(producer, 0, order, QUOIT_NO_WAIT, &room));
    GIVES(quoit_producer_was_duplicate(producer, &(int){0}), QUOIT_BUSY, "");
    OK(quoit_commit(producer, &id));
    TRUE(was_duplicate() && SAME(id, first));

    quoit_ticket *ticket;
    OK(quoit_submit(producer, "again", 5, order, QUOIT_NO_WAIT, &ticket));
    TRUE(was_duplicate());
    quoit_delivery job = take("pay");
    quoit_id held = describe(&job).id;
    TRUE(SAME(held, first));
    TEXT(describe(&job).dedup, "order");
    OK(quoit_finish_with(consumer, &job, "paid", 4));
    quoit_outcome outcome = {.size = sizeof outcome};
    OK(quoit_ticket_wait(ticket, LONG, &outcome));
    HOLDS(outcome.result, outcome.len, "paid");
    OK(quoit_ticket_close(ticket));

    quoit_id ids[2];
    quoit_output outputs[] = {{queue, {"again", 5, order}}, {queue, {"next", 4, HEADERS(.group = "g")}}};
    job = take("new");
    OK(quoit_commit_transaction(consumer, &job, SIZED(quoit_transaction, .outputs = outputs, .output_count = 2), ids));
    TRUE(SAME(ids[0], first));
    COUNTS(queue, 1, 0, 0, 0);
    job = take("next");
    TEXT(describe(&job).group, "g");
}

static void a_batch_says_which_were_duplicates(void) {
    const size_t *places;
    size_t count, pushed;
    quoit_id ids[5];
    quoit_headers *a = HEADERS(.dedup = "a"), *b = HEADERS(.dedup = "b");
    quoit_message batch[] = {{"1", 1, a}, {"2", 1, a}, {"3", 1, NULL}, {"4", 1, a}, {"5", 1, b}};
    // With a descriptor, a batch that finds no room is tried twice.
    OK(quoit_producer_pollable(producer, &(int){0}));
    OK(SET(.limit = 2));
    GIVES(quoit_push_batch(producer, batch, 5, QUOIT_NO_WAIT, ids, &pushed), QUOIT_FULL, "");
    OK(quoit_producer_duplicates(producer, &places, &count));
    TRUE(pushed == 4 && count == 2 && places[0] == 1 && places[1] == 3);
    TRUE(SAME(ids[1], ids[0]) && SAME(ids[3], ids[0]) && !SAME(ids[2], ids[0]));

    finish("1");
    OK(quoit_push_batch(producer, &batch[2], 1, QUOIT_NO_WAIT, NULL, NULL));
    OK(quoit_producer_duplicates(producer, &places, &count));
    TRUE(count == 0);
    MISUSE(quoit_producer_duplicates(producer, NULL, &count), "places is NULL");
    MISUSE(quoit_producer_was_duplicate(producer, NULL), "duplicate is NULL");
}

static void a_bad_group_or_key_is_refused(void) {
    char text[1026] = {0};
    memset(text, 'x', 1025);
    GIVES(quoit_push(producer, "", 0, HEADERS(.group = ""), QUOIT_NO_WAIT, NULL), QUOIT_INVALID, "the group is empty");
    GIVES(quoit_push(producer, "", 0, HEADERS(.dedup = text), QUOIT_NO_WAIT, NULL), QUOIT_TOO_LARGE, "de-duplication key");
    MISUSE(quoit_push(producer, "", 0, HEADERS(.dedup = "\xff"), QUOIT_NO_WAIT, NULL), "dedup is not UTF-8");
    COUNTS(queue, 0, 0, 0, 0);

    quoit_headers old = {.size = offsetof(quoit_headers, group), .group = ""};
    push_with("from an older program", &old);
}

static void settings_are_given_changed_and_read_back(void) {
    quoit_queue_info info = settings_of(queue);
    TRUE(info.fair == 0 && info.dedup_window_ms == 300000 && info.keep_results_ms == 0);
    quoit_queue *made, *again;
    quoit_queue_options *options = SIZED(quoit_queue_options, .fair = 1, .dedup_window_ms = 7000, .keep_results_ms = 9000);
    OK(quoit_store_create_queue(store, "made", options, &made));
    GIVES(quoit_store_create_queue(store, "made", SIZED(quoit_queue_options, .fair = QUOIT_OFF), &again), QUOIT_CONFLICT, "fair");
    OK(quoit_queue_set(queue, options));
    for (int i = 0; i < 2; i++) {
        info = settings_of(i ? queue : made);
        TRUE(info.fair == 1 && info.dedup_window_ms == 7000 && info.keep_results_ms == 9000);
    }
    OK(quoit_queue_close(made));

    MISUSE(SET(.fair = 2), "fair is 2");
    MISUSE(SET(.keep_results_ms = QUOIT_FOREVER), "keep_results_ms cannot be QUOIT_FOREVER");
    MISUSE(SET(.dedup_window_ms = -2), "dedup_window_ms is -2");
    GIVES(SET(.dedup_window_ms = INT64_MAX), QUOIT_INVALID, "two years");
    OK(SET(.fair = QUOIT_OFF, .dedup_window_ms = QUOIT_OFF, .keep_results_ms = QUOIT_OFF));
    info = settings_of(queue);
    TRUE(info.fair == 0 && info.dedup_window_ms == 0 && info.keep_results_ms == 0);
}

static void a_fair_queue_serves_the_lower_priority_too(void) {
    OK(SET(.fair = 1, .persistence = QUOIT_MESSAGE_TRANSIENT));
    for (int i = 0; i < 30; i++) push_with("high", HEADERS(.priority = 6)), push("low");
    int lows = 0;
    for (int i = 0; i < 30; i++) {
        quoit_delivery job;
        OK(quoit_take(consumer, QUOIT_NO_WAIT, &job));
        lows += job.len == 3;
        OK(quoit_finish(consumer, &job));
    }
    TRUE(lows >= 5 && lows < 15);
}

static void the_table_of_keys_is_sized_and_counted(void) {
    quoit_store_info info = {.size = sizeof info};
    quoit_stats stats = {.size = sizeof stats};
    OK(quoit_store_describe(store, &info));
    TRUE(info.keys == 0);
    OK(quoit_store_resize(store, SIZED(quoit_store_sizes, .keys = 100)));
    GIVES(quoit_store_resize(store, SIZED(quoit_store_sizes, .keys = 10)), QUOIT_INVALID, "cannot shrink");
    push_with("a", HEADERS(.group = "g")), push_with("b", HEADERS(.dedup = "k"));
    OK(quoit_store_describe(store, &info));
    TRUE(info.keys == 100);
    OK(quoit_store_stats(store, &stats));
    TRUE(stats.keys == 100 && stats.keys_used == 2);
    OK(quoit_queue_stats(queue, &stats));
    TRUE(stats.keys == 100 && stats.keys_used == 2);
}

static void answer(void) {
    quoit_delivery job = take("6 * 7");
    OK(quoit_finish_with(consumer, &job, "42", 2));
}

static void any_process_can_wait_for_a_result_or_ask_later(void) {
    OK(SET(.keep_results_ms = 60000));
    quoit_id id = push("6 * 7");
    TRUE(standing_of(id).kind == QUOIT_STANDING_WAITING);
    quoit_ticket *ticket;
    quoit_outcome outcome = {.size = sizeof outcome};
    OK(quoit_store_ticket(store, &id, &ticket));
    GIVES(quoit_ticket_wait(ticket, 5, &outcome), QUOIT_TIMED_OUT, "");
    pid_t child = elsewhere(answer);
    OK(quoit_ticket_wait(ticket, LONG, &outcome));
    HOLDS(outcome.result, outcome.len, "42");
    OK(quoit_ticket_close(ticket));
    join(child);

    TRUE(standing_of(id).kind == QUOIT_STANDING_ENDED && standing_of(id).outcome == QUOIT_OUTCOME_FINISHED);
    struct pollfd watch = {.events = POLLIN};
    OK(quoit_store_ticket(store, &id, &ticket));
    OK(quoit_ticket_pollable(ticket, &watch.fd));
    TRUE(poll(&watch, 1, LONG) == 1);
    OK(quoit_ticket_wait(ticket, QUOIT_NO_WAIT, &outcome));
    HOLDS(outcome.result, outcome.len, "42");
    OK(quoit_ticket_close(ticket));
}

static void the_other_ends_are_told_apart(void) {
    quoit_ticket *ticket;
    quoit_outcome outcome = {.size = sizeof outcome};
    quoit_id forgotten = push("forgotten");
    finish("forgotten");
    TRUE(standing_of(forgotten).kind == QUOIT_STANDING_UNKNOWN);
    GIVES(quoit_store_ticket(store, &forgotten, &ticket), QUOIT_ABSENT, "has not kept");
    MISUSE(quoit_store_standing(store, NULL, SIZED(quoit_standing)), "id is NULL");

    quoit_id dead = push("bad");
    quoit_delivery job = take("bad");
    OK(quoit_dead_letter(consumer, &job, "no such file"));
    TRUE(standing_of(dead).outcome == QUOIT_OUTCOME_DEAD && standing_of(dead).reason == QUOIT_REASON_REJECTED);
    OK(quoit_store_ticket(store, &dead, &ticket));
    OK(quoit_ticket_wait(ticket, QUOIT_NO_WAIT, &outcome));
    TEXT(outcome.note, "no such file");
    OK(quoit_ticket_close(ticket));

    OK(SET(.keep_results_ms = 60000));
    quoit_id removed = push("removed"), expired = push_with("expired", HEADERS(.ttl_ms = 200));
    OK(quoit_queue_remove(queue, &removed));
    TRUE(standing_of(removed).outcome == QUOIT_OUTCOME_REMOVED);
    for (int waited = 0; standing_of(expired).outcome != QUOIT_OUTCOME_EXPIRED; waited += 10, usleep(10000))
        TRUE(waited < LONG);
}

static void a_progress_text_is_replaced_cut_and_cleared(void) {
    char text[400] = {0};
    quoit_id id = push("job");
    quoit_delivery job = take("job");
    TRUE(standing_of(id).kind == QUOIT_STANDING_RUNNING && standing_of(id).progress[0] == 0);
    OK(quoit_progress_with(consumer, &job, memset(text, 'x', 399)));
    OK(quoit_progress(consumer, &job));
    TRUE(standing_of(id).progress_len == 256 && strlen(standing_of(id).progress) == 256);
    OK(quoit_progress_with(consumer, &job, "\xff"));
    TRUE(strcmp(standing_of(id).progress, "\xef\xbf\xbd") == 0);
    MISUSE(quoit_progress_with(consumer, &job, NULL), "text is NULL");
    OK(quoit_progress_with(consumer, &job, ""));
    TRUE(standing_of(id).progress_len == 0);
    OK(quoit_queue_remove(queue, &id));
    GIVES(quoit_progress_with(consumer, &job, "late"), QUOIT_LOST, "");
}

int main(void) {
    RUN(a_group_keeps_its_order_through_a_kill);
    RUN(every_way_of_pushing_finds_a_known_key);
    RUN(a_batch_says_which_were_duplicates);
    RUN(a_bad_group_or_key_is_refused);
    RUN(settings_are_given_changed_and_read_back);
    RUN(a_fair_queue_serves_the_lower_priority_too);
    RUN(the_table_of_keys_is_sized_and_counted);
    RUN(any_process_can_wait_for_a_result_or_ask_later);
    RUN(the_other_ends_are_told_apart);
    RUN(a_progress_text_is_replaced_cut_and_cleared);
}
