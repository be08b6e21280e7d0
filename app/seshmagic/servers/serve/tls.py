"""The certificate of a hub that speaks TLS itself."""

import ssl
from pathlib import Path
from typing import NamedTuple

from seshmagic.protocol.errors import Problem


class Tls(NamedTuple):
    certificate: Path
    key: Path

    def check(self) -> None:
        try:
            # With a password given, an encrypted key fails here and does not prompt.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise Problem(
                f"cannot use {self.certificate} and {self.key} for TLS ({error.strerror}): "
                "give a PEM certificate chain and its unencrypted key"
            ) from None
