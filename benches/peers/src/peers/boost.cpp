// Boost's message_queue behind C functions. Each that returns an int gives 1 for done, 0 for not now, or -1.

#include <boost/interprocess/ipc/message_queue.hpp>
#include <cstdio>

namespace ipc = boost::interprocess;

template <typename Result, typename Call> static Result guarded(Result failed, Call call) {
    try {
        return call();
    } catch (const std::exception &error) {
        std::fprintf(stderr, "boost: %s\n", error.what());
        return failed;
    }
}

extern "C" {

ipc::message_queue *boost_open(const char *name, size_t capacity, size_t size) {
    return guarded<ipc::message_queue *>(
        nullptr, [&] { return new ipc::message_queue(ipc::open_or_create, name, capacity, size); });
}

void boost_close(ipc::message_queue *queue) { delete queue; }

int boost_send(ipc::message_queue *queue, const void *body, size_t size, bool block) {
    return guarded(-1, [&]() -> int { return block ? (queue->send(body, size, 0), 1) : queue->try_send(body, size, 0); });
}

int boost_receive(ipc::message_queue *queue, void *body, size_t room, size_t *size, bool block) {
    unsigned priority;
    return guarded(-1, [&]() -> int {
        return block ? (queue->receive(body, room, *size, priority), 1) : queue->try_receive(body, room, *size, priority);
    });
}
}
