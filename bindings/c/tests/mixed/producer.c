// The producer of run.py. It pushes the numbers from FIRST up, and prints each once its push has returned.

#include "../support.h"

int main(int argc, char **argv) {
    TRUE(argc == 3);
    OK(quoit_queue_open(argv[1], &queue));
    OK(quoit_producer_open(queue, NULL, &producer));
    for (long number = atol(argv[2]);; number++) {
        // Some bodies fit in a slot, and some go to the heap.
        char body[400];
        size_t len = (size_t)number % sizeof body;
        for (size_t i = 0; i < len; i++) body[i] = (char)(number + (long)i);
        quoit_property tag = {NAMED("number"), .type = QUOIT_VALUE_INTEGER, .integer = number};
        quoit_headers *headers = SIZED(quoit_headers, .flags = QUOIT_MESSAGE_TRANSIENT, .priority = 1 + number % 9,
                                       .properties = &tag, .property_count = 1);
        if (number % 2) {
            OK(quoit_push(producer, body, len, headers, QUOIT_FOREVER, NULL));
        } else {
            void *room;
            OK(quoit_reserve(producer, len, headers, QUOIT_FOREVER, &room));
            memcpy(room, body, len);
            OK(quoit_commit(producer, NULL));
        }
        printf("%ld\n", number);
        fflush(stdout);
        usleep(100);
    }
}
