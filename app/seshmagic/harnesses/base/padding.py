"""After a crash, a file can end in NUL bytes: its size was saved, but not what was written."""


def without_padding(data: bytes) -> bytes:
    return data.rstrip(b"\r\n").rstrip(b"\0") if data.endswith((b"\0", b"\0\n", b"\0\r\n")) else data
