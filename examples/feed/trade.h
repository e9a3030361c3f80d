// What feed.c and risk.c share.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <quoit.h>

// workers.rs reads the same layout.
struct trade {
    char symbol[8];
    uint32_t cents;
    uint32_t shares;
};

static const char SYMBOLS[][8] = {"ALPHA", "BETA", "DELTA", "GAMMA"};
enum { SYMBOL_COUNT = sizeof SYMBOLS / sizeof *SYMBOLS };

static void check(quoit_status status) {
    if (status != QUOIT_OK) {
        fprintf(stderr, "%s\n", quoit_last_error());
        exit(1);
    }
}

// The topic "trades" of the store at `path`. Both are made if they are missing.
static quoit_topic *open_trades(const char *path) {
    quoit_store *store;
    quoit_topic *topic;
    const quoit_topic_options options = {.size = sizeof options, .bytes = 1 << 20};
    check(quoit_store_open_or_create(path, NULL, &store));
    check(quoit_store_create_topic(store, "trades", &options, &topic));
    check(quoit_store_close(store));
    return topic;
}

static void print_turnover(const uint64_t turnover[SYMBOL_COUNT]) {
    for (int i = 0; i < SYMBOL_COUNT; i++) {
        if (turnover[i]) printf("%s %" PRIu64 "\n", SYMBOLS[i], turnover[i]);
    }
}
