"""An HTTP proxy on loopback that fails on request, in front of a server that the test runs."""

import http.client
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SLOW_DOWN, DENY, LOSE_REPLY = "slow down", "deny", "lose the reply"
_FEWEST_FAULTS = 4  # in an outage; more than obstore's own retries
_ERRORS = {SLOW_DOWN: (503, "SlowDown"), DENY: (403, "AccessDenied")}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def _body(self):
        left, parts = int(self.headers.get("Content-Length", 0)), []
        while left and (part := self.rfile.read(min(left, 1 << 14))):
            left -= len(part)
            parts.append(part)
            time.sleep(len(part) / self.server.bytes_a_second)
        return b"".join(parts)

    def _reply(self, status, headers, body):
        with suppress(ConnectionError):
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    def _forward(self):
        body, fault = self._body(), self.server.fault(self.command, self.path)
        self.server.seen.append((self.command, self.path, self.headers.get("Authorization", ""), fault))
        if fault in _ERRORS:
            status, code = _ERRORS[fault]
            text = f"<Error><Code>{code}</Code></Error>".encode()
            return self._reply(status, [("Content-Length", len(text))], text)
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, body, {**self.headers, **self.server.headers})
        reply = upstream.getresponse()
        if fault != LOSE_REPLY:
            headers = [each for each in reply.getheaders() if each[0].lower() != "transfer-encoding"]
            self._reply(reply.status, headers, reply.read())
        upstream.close()

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = _forward


class Proxy(ThreadingHTTPServer):
    """`fault` takes a request's method and path, and gives one of the faults above or None."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.url = upstream.removeprefix("http://"), f"http://127.0.0.1:{self.server_port}"
        self.headers = {}  # to send in place of the client's
        self.fault, self.seen, self.bytes_a_second = lambda method, path: None, [], float("inf")

    def fail_for(self, seconds, matching="", once=lambda: True):
        """Tell every request to slow down, from the first whose path holds `matching` while `once()` is true.

        However slow the client is, the outage lasts until it has refused several requests.
        """
        refused = []  # the times of the refusals

        def fault(method, path):
            now = time.monotonic()
            if not refused and not (matching in path and once()):
                return None
            if len(refused) >= _FEWEST_FAULTS and now >= refused[0] + seconds:
                return None
            refused.append(now)
            return SLOW_DOWN

        self.fault = fault

    @property
    def faults(self):
        return sum(bool(request[-1]) for request in self.seen)


@contextmanager
def faulty_proxy(upstream):
    with Proxy(upstream) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
