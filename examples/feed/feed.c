// Makes up a feed of trades, pushes each, and prints the turnover of each symbol.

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
enum { SYMBOL_COUNT = sizeof SYMBOLS / sizeof *SYMBOLS, LARGE_TRADE = 990 };

static void check(quoit_status status) {
    if (status != QUOIT_OK) {
        fprintf(stderr, "feed: %s\n", quoit_last_error());
        exit(1);
    }
}

static uint32_t random_below(uint32_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33) % limit;
}

int main(int argc, char **argv) {
    char *end = "";
    long count = argc == 3 ? strtol(argv[2], &end, 10) : 0;
    if (count < 1 || *end) {
        fprintf(stderr, "usage: feed FILE COUNT, where COUNT is at least 1\n");
        return 2;
    }
    quoit_queue *queue;
    quoit_producer *producer;
    check(quoit_queue_open_or_create(argv[1], &queue));
    check(quoit_producer_open(queue, NULL, &producer));

    // A feed cannot wait for the disk after each trade.
    const quoit_headers usual = {.size = sizeof usual, .flags = QUOIT_MESSAGE_TRANSIENT};
    const quoit_headers urgent = {.size = sizeof urgent, .flags = QUOIT_MESSAGE_TRANSIENT, .priority = 9};
    uint64_t turnover[SYMBOL_COUNT] = {0};
    for (long i = 0; i < count; i++) {
        uint32_t symbol = random_below(SYMBOL_COUNT), cents = 9000 + random_below(2000), shares = 1 + random_below(1000);
        struct trade trade = {.cents = cents, .shares = shares};
        memcpy(trade.symbol, SYMBOLS[symbol], sizeof trade.symbol);
        turnover[symbol] += (uint64_t)cents * shares;
        // Large trades go ahead of the rest. If the workers fall behind, the push waits for room.
        check(quoit_push(producer, &trade, sizeof trade, shares > LARGE_TRADE ? &urgent : &usual, QUOIT_FOREVER, NULL));
    }
    for (int i = 0; i < SYMBOL_COUNT; i++) {
        if (turnover[i]) printf("%s %" PRIu64 "\n", SYMBOLS[i], turnover[i]);
    }
    check(quoit_producer_close(producer));
    check(quoit_queue_close(queue));
}
