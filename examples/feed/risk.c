// Reads every trade from the topic, and prints the turnover of each symbol. It may be killed at any point.

#include <errno.h>
#include <signal.h>

#include "trade.h"

enum { SAVE_EVERY = 4096 };

// The totals, and the offset of the first trade that is not in them.
struct book {
    uint64_t offset;
    uint64_t turnover[SYMBOL_COUNT];
};

static void fail(const char *path) {
    perror(path);
    exit(1);
}

static struct book load(const char *path) {
    struct book book = {0};
    FILE *file = fopen(path, "rb");
    if (file ? fread(&book, sizeof book, 1, file) != 1 || fclose(file) : errno != ENOENT) fail(path);
    return book;
}

// The rename leaves either the old book or the new one.
static void save(const struct book *book, const char *path) {
    char draft[4096];
    snprintf(draft, sizeof draft, "%s.new", path);
    FILE *file = fopen(draft, "wb");
    if (!file || fwrite(book, sizeof *book, 1, file) != 1 || fclose(file) || rename(draft, path)) fail(draft);
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) {
        fprintf(stderr, "usage: risk FILE BOOK [OFFSET], where OFFSET is the trade before which it kills itself\n");
        return 2;
    }
    const uint64_t fatal = argc == 4 ? strtoull(argv[3], NULL, 10) : UINT64_MAX;
    struct book book = load(argv[2]);

    // It commits only what is in a saved book.
    const quoit_subscriber_options manual = {.size = sizeof manual, .flags = QUOIT_SUBSCRIBER_MANUAL_COMMIT};
    quoit_topic *topic = open_trades(argv[1]);
    quoit_subscriber *subscriber;
    uint64_t offset;
    check(quoit_subscriber_open(topic, "risk", &manual, &subscriber));
    check(quoit_subscriber_offset(subscriber, &offset));
    fprintf(stderr, "risk: begins at offset %" PRIu64 "\n", offset);

    for (quoit_record record;; offset = record.offset + 1) {
        if (offset == fatal) {
            fprintf(stderr, "risk: killed at offset %" PRIu64 "\n", offset);
            raise(SIGKILL);
        }
        check(quoit_read(subscriber, QUOIT_FOREVER, &record));
        if (record.len != sizeof(struct trade)) break; // the feed ends with an empty record

        // After a kill between a save and its commit, some trades come twice. Their offsets tell.
        if (record.offset >= book.offset) {
            const struct trade *trade = record.body;
            for (int i = 0; i < SYMBOL_COUNT; i++) {
                if (!memcmp(trade->symbol, SYMBOLS[i], sizeof trade->symbol)) {
                    book.turnover[i] += (uint64_t)trade->cents * trade->shares;
                }
            }
            book.offset = record.offset + 1;
        }
        // This is far fewer than the topic holds. Otherwise the feed would wait for a commit, and risk for the feed.
        if ((record.offset + 1) % SAVE_EVERY == 0) {
            save(&book, argv[2]);
            check(quoit_subscriber_commit(subscriber));
        }
    }
    save(&book, argv[2]);
    check(quoit_subscriber_commit(subscriber));
    print_turnover(book.turnover);
    check(quoit_subscriber_close(subscriber));
    check(quoit_topic_close(topic));
}
