"""A web process: POST a CSV table, and get it back as JSON. It prints its port.

Usage: web.py FILE [PORT]
"""

import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import quoit

LARGEST = 1 << 20
PATIENCE = 30

conversions = quoit.Queue(sys.argv[1], "conversions")


def convert(table: bytes) -> tuple[HTTPStatus, bytes]:
    try:
        # The time to live drops a conversion that nobody waits for any more.
        with conversions.submit(table, timeout=1, ttl=PATIENCE) as ticket:
            return HTTPStatus.OK, ticket.result(PATIENCE)
    except quoit.Full:
        return HTTPStatus.SERVICE_UNAVAILABLE, b"too many conversions are waiting\n"
    except quoit.TimedOut:
        return HTTPStatus.GATEWAY_TIMEOUT, b"no worker finished it in time\n"
    except quoit.ResultLost:
        return HTTPStatus.INSUFFICIENT_STORAGE, b"the store had no room for the answer\n"
    except quoit.Failed as failure:
        return HTTPStatus.UNPROCESSABLE_ENTITY, f"{failure.note or failure.reason}\n".encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > LARGEST:
            status, body = HTTPStatus.BAD_REQUEST, f"send a Content-Length of at most {LARGEST}\n".encode()
        else:
            status, body = convert(self.rfile.read(int(length)))
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if status == HTTPStatus.OK else "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, *_: object) -> None:
        pass


with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2]) if sys.argv[2:] else 0), Handler) as server:
    print(server.server_port, flush=True)
    server.serve_forever()
