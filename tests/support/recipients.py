"""A webhook and a mail server on loopback, which keep what they are sent."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from .servers import free_port

SECRET = "s3cret-T0KEN"


class Webhook:
    """It answers with `status`, and only while `answering` is set."""

    def __init__(self):
        self.messages, self.calls, self.status, self.answering = [], 0, 200, threading.Event()
        self.answering.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["Content-Length"])), hook.status
                hook.calls += 1
                hook.answering.wait()
                if status == 200:
                    hook.messages.append(json.loads(body))
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"json://ops:{SECRET}@{self.address}/{SECRET}?rto=60"

    @property
    def titles(self):
        return [each["title"].removeprefix("Rerun Ledger: ") for each in self.messages]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()


class Mailbox:
    def __init__(self):
        self.messages, port = [], free_port()
        self._server = Controller(self, "127.0.0.1", port, server_hostname="localhost")
        self.url = f"mailto://127.0.0.1:{port}?from=ledger@shop.test&to=ops@shop.test"

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()
