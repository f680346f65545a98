"""Throwaway certificates, for local services that speak TLS."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from slatewise.sandbox.process import LOOPBACK, program


@dataclass(frozen=True)
class Certificate:
    cert_file: Path
    """Self-signed, so it is also the authority that clients trust."""
    key_file: Path


def self_signed(directory: Path) -> Certificate:
    """A certificate for `localhost` and the loopback address, good for two days."""
    directory.mkdir(parents=True, exist_ok=True)
    made = Certificate(directory / "cert.pem", directory / "key.pem")
    options = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -addext"
    names = f"subjectAltName=DNS:localhost,IP:{LOOPBACK}"
    subprocess.run(
        [program("openssl"), *options.split(), names, "-out", made.cert_file, "-keyout", made.key_file],
        check=True,
        capture_output=True,
    )
    return made
