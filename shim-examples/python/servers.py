"""Where the servers are, and how to prove who we are."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

import grpc

# With these pings, a server that hangs is left within five seconds.
OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
    # Otherwise a new channel would inherit the last one's back-off.
    ("grpc.use_local_subchannel_pool", 1),
]


@dataclass(frozen=True)
class Link:
    """A connection, and what every call on it must carry."""

    channel: grpc.aio.Channel
    metadata: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Servers:
    addresses: list[str]
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    token_file: Path | None = None
    server_name: str | None = None

    @staticmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group("connection").add_argument
        add(
            "--server",
            default="127.0.0.1:9081",
            metavar="HOST:PORT",
            help="several, with commas between, are tried in turn; default: %(default)s",
        )
        add("--ca", type=Path, metavar="FILE", help="use TLS, and trust these authorities")
        add("--cert", type=Path, metavar="FILE", help="a client certificate")
        add("--key", type=Path, metavar="FILE", help="its private key")
        add("--token-file", type=Path, metavar="FILE", help="a file that holds a bearer token")
        add("--server-name", metavar="NAME", help="the name in the server's certificate")

    @classmethod
    def from_flags(cls, args: argparse.Namespace) -> "Servers":
        addresses = [address.strip() for address in args.server.split(",") if address.strip()]
        if not addresses:
            raise ValueError("--server names no address")
        if bool(args.cert) != bool(args.key):
            raise ValueError("--cert and --key go together")
        if not args.ca and (args.cert or any(it.startswith("https://") for it in addresses)):
            raise ValueError("TLS needs --ca")
        addresses = [re.sub(r"^https?://|/$", "", address) for address in addresses]
        return cls(addresses, args.ca, args.cert, args.key, args.token_file, args.server_name)

    def connect(self, address: str) -> Link:
        """Reads the files anew, since they may have been rotated. Raises OSError or ValueError."""
        metadata: tuple[tuple[str, str], ...] = ()
        if self.token_file:
            token = self.token_file.read_text("utf-8-sig").strip()
            if not re.fullmatch(r"[!-~]+", token):
                raise ValueError(f"{self.token_file}: expected one token of visible ASCII")
            metadata = (("authorization", f"Bearer {token}"),)
        if not self.ca:
            return Link(grpc.aio.insecure_channel(address, OPTIONS), metadata)
        files = self.ca, self.key, self.cert
        ca, key, cert = (path.read_bytes() if path else None for path in files)
        name = [("grpc.ssl_target_name_override", self.server_name)] if self.server_name else []
        credentials = grpc.ssl_channel_credentials(ca, key, cert)
        return Link(grpc.aio.secure_channel(address, credentials, [*OPTIONS, *name]), metadata)
