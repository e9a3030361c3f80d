// Makes up a feed of trades, pushes and publishes each, and prints the turnover of each symbol.

#include "trade.h"

enum { LARGE_TRADE = 990 };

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
    quoit_topic *topic = open_trades(argv[1]);
    quoit_publisher *publisher;
    check(quoit_publisher_open(topic, NULL, &publisher));

    const quoit_headers urgent = {.size = sizeof urgent, .priority = 9};
    uint64_t turnover[SYMBOL_COUNT] = {0};
    for (long i = 0; i < count; i++) {
        uint32_t symbol = random_below(SYMBOL_COUNT), cents = 9000 + random_below(2000), shares = 1 + random_below(1000);
        struct trade trade = {.cents = cents, .shares = shares};
        memcpy(trade.symbol, SYMBOLS[symbol], sizeof trade.symbol);
        turnover[symbol] += (uint64_t)cents * shares;
        // Large trades go ahead of the rest. If the workers fall behind, the push waits for room.
        check(quoit_push(producer, &trade, sizeof trade, shares > LARGE_TRADE ? &urgent : NULL, QUOIT_FOREVER, NULL));
        // Every subscriber gets it too. If one falls behind, or is dead, this waits for room.
        check(quoit_publish(publisher, &trade, sizeof trade, QUOIT_FOREVER, NULL));
    }
    check(quoit_publish(publisher, NULL, 0, QUOIT_FOREVER, NULL)); // the end
    print_turnover(turnover);
    check(quoit_publisher_close(publisher));
    check(quoit_topic_close(topic));
    check(quoit_producer_close(producer));
    check(quoit_queue_close(queue));
}
