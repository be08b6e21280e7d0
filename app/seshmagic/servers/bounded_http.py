"""uvicorn's HTTP parser keeps headers of any size, and reads them before a token can be checked."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from seshmagic.protocol.limits import MAX_HEAD_BYTES


class BoundedHttp(HttpToolsProtocol):
    _held_bytes = 0
    """Received since the parser last handed something on, so trailers count too."""

    def data_received(self, data: bytes) -> None:
        self._held_bytes += len(data)
        super().data_received(data)
        if self._held_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def on_headers_complete(self) -> None:
        self._held_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        super().on_body(body)
