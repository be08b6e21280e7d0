"""The socket that a server listens on."""

import errno
import socket

from seshmagic.protocol.errors import Problem

LOOPBACK = "127.0.0.1"


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048, dualstack_ipv6=host == "::")
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Problem(
                f"port {port} is in use on {host}: stop what holds it, or choose another with --port"
            ) from None
        cause = str(error.strerror).partition(" (")[0]
        raise Problem(f"cannot listen on {host} port {port} ({cause}): check --host and --port") from None


def local_url(listener: socket.socket, scheme: str = "http") -> str:
    """How this machine reaches the server."""
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = LOOPBACK
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
