// Listing, listening, checking, and opening only to read.

#include "support.h"

static const quoit_property LARGE = {NAMED("size"), .type = QUOIT_VALUE_INTEGER, .integer = 9};

static void push_large(const char *body) {
    quoit_headers *headers = SIZED(quoit_headers, .key = "k", .properties = &LARGE, .property_count = 1);
    OK(quoit_push(producer, body, strlen(body), headers, QUOIT_NO_WAIT, NULL));
}

static void a_listing_shows_each_state(void) {
    push("dead");
    push("held");
    quoit_id id = push("ready");
    quoit_delivery dead = take("dead"), held = take("held");
    OK(quoit_dead_letter(consumer, &dead, "no good"));
    OK(quoit_progress_with(consumer, &held, "half way"));
    OK(quoit_queue_promote(queue, &id));

    quoit_listing *listing;
    quoit_snapshot seen = {.size = sizeof seen};
    quoit_delivery_info info = {.size = sizeof info};
    OK(quoit_queue_list(queue, NULL, &listing));
    OK(quoit_listing_next(listing, &seen, &info));
    HOLDS(seen.body, seen.len, "ready");
    TRUE(seen.state == QUOIT_STATE_READY && seen.flags == QUOIT_SNAPSHOT_PROMOTED && !seen.holder.data);
    TRUE(memcmp(&info.id, &id, sizeof id) == 0);
    OK(quoit_listing_next(listing, &seen, NULL));
    TRUE(seen.state == QUOIT_STATE_IN_FLIGHT && seen.holder_pid == (uint32_t)getpid());
    TEXT(seen.holder, "tester");
    TEXT(seen.progress, "half way");
    OK(quoit_listing_next(listing, &seen, &info));
    TRUE(seen.state == QUOIT_STATE_DEAD && seen.reason == QUOIT_REASON_REJECTED);
    TEXT(info.note, "no good");
    GIVES(quoit_listing_next(listing, &seen, &info), QUOIT_ABSENT, "no more");
    OK(quoit_listing_close(listing));

    size_t count;
    OK(quoit_queue_requeue_all(queue, QUOIT_STATE_DEAD, &count));
    TRUE(count == 1);
    COUNTS(queue, 2, 0, 1, 0);
    MISUSE(quoit_queue_requeue_all(queue, 0, NULL), "state is 0");
    MISUSE(quoit_queue_list(queue, SIZED(quoit_selection, .state = 9), &listing), "state is 9");
}

static void a_selection_chooses_what_is_listed_and_removed(void) {
    quoit_id id = push("small");
    push_large("large");
    quoit_listing *listing;
    quoit_snapshot seen = {.size = sizeof seen};
    OK(quoit_queue_list(queue, SIZED(quoit_selection, .properties = &LARGE, .property_count = 1), &listing));
    OK(quoit_listing_next(listing, &seen, NULL));
    HOLDS(seen.body, seen.len, "large");
    OK(quoit_listing_close(listing));

    size_t count;
    OK(quoit_queue_remove_all(queue, SIZED(quoit_selection, .state = QUOIT_STATE_READY, .key = "k"), &count));
    TRUE(count == 1);
    OK(quoit_queue_peek(queue, NULL, &listing));
    OK(quoit_listing_next(listing, &seen, NULL));
    HOLDS(seen.body, seen.len, "small");
    OK(quoit_listing_close(listing));
    OK(quoit_queue_remove_all(queue, NULL, NULL));
    GIVES(quoit_queue_peek(queue, &id, &listing), QUOIT_ABSENT, "has no message");
}

static void a_listener_hears_what_it_asked_for(void) {
    quoit_listener *listener;
    quoit_stopper *stopper;
    quoit_event event = {.size = sizeof event};
    quoit_delivery_info info = {.size = sizeof info};
    MISUSE(quoit_listener_open(queue, SIZED(quoit_listener_options, .kinds = 16), &listener), "kinds");
    OK(quoit_listener_open(queue, SIZED(quoit_listener_options, .kinds = QUOIT_EVENT_TAKE, .key = "k"), &listener));
    push("small");
    push_large("large");
    take("small");
    take("large");
    OK(quoit_listen(listener, LONG, &event, &info));
    TRUE(event.kind == QUOIT_EVENT_TAKE && event.flags == (QUOIT_HEARD_WHOLE_BODY | QUOIT_HEARD_ALL_HEADERS));
    HOLDS(event.body, event.len, "large");
    TEXT(info.key, "k");
    GIVES(quoit_listen(listener, QUOIT_NO_WAIT, &event, NULL), QUOIT_EMPTY, "nothing");

    OK(quoit_listener_stopper(listener, &stopper));
    OK(quoit_stopper_stop(stopper));
    GIVES(quoit_listen(listener, QUOIT_FOREVER, &event, NULL), QUOIT_STOPPED, "");
    OK(quoit_stopper_close(stopper));
    OK(quoit_listener_close(listener));
}

static void checking_and_reading_write_nothing(void) {
    push("a");
    quoit_check check = {.size = sizeof check};
    OK(quoit_store_check("test.quoit", &check));
    TRUE(check.problems == 0 && check.messages == 1 && check.in_use && !check.awaits_rebuild);
    GIVES(quoit_store_check("missing.quoit", &check), QUOIT_NOT_FOUND, "missing.quoit");

    quoit_store *viewer;
    quoit_queue *seen;
    OK(quoit_store_open("test.quoit", SIZED(quoit_store_options, .flags = QUOIT_STORE_READ_ONLY), &viewer));
    OK(quoit_store_queue(viewer, "default", &seen));
    COUNTS(seen, 1, 0, 0, 0);
    GIVES(quoit_queue_remove_all(seen, NULL, NULL), QUOIT_READ_ONLY, "reading only");
    OK(quoit_queue_close(seen));
    OK(quoit_store_close(viewer));
}

int main(void) {
    RUN(a_listing_shows_each_state);
    RUN(a_selection_chooses_what_is_listed_and_removed);
    RUN(a_listener_hears_what_it_asked_for);
    RUN(checking_and_reading_write_nothing);
}
