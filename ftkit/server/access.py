"""Access control: a bearer token, and defenses against web pages open on the same machine."""

import hashlib
import hmac
import ipaddress
import os
import re
from dataclasses import dataclass
from functools import lru_cache

from ftkit.errors import OptionError
from ftkit.log import warn
from ftkit.options.serving import TOKEN_VARIABLE, ServingOptions
from ftkit.server.errors import RequestError

type Headers = dict[bytes, bytes]

HOST_AND_PORT = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d*)?")
MAX_HOST_BYTES = 260  # a DNS name and a port


@lru_cache(256)
def _parse_host_name(host: bytes) -> str:
    """Return the name in a Host header, or "localhost" for one that DNS cannot rebind."""
    if not (match := HOST_AND_PORT.fullmatch(host.decode("latin-1").lower())):
        return ""
    name = (match[1] or match[2]).removesuffix(".")
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return "localhost" if name.endswith(".localhost") else name
    return "localhost"


@dataclass(frozen=True)
class AccessPolicy:
    token_digest: bytes | None  # digests have one length, so a comparison reveals no length
    host_names: frozenset[str] | None  # None accepts every name

    @classmethod
    def from_environment(cls, options: ServingOptions, address: str) -> AccessPolicy:
        """Return the policy of a server that listens on the IP `address`."""
        token = os.environ.get(TOKEN_VARIABLE)
        if token is not None and not re.fullmatch("[!-~]+", token := token.strip()):
            raise OptionError(
                f"{TOKEN_VARIABLE} must be printable ASCII without spaces, and not empty; "
                "unset it to serve without a token"
            )
        is_loopback = ipaddress.ip_address(address).is_loopback
        if not token and not is_loopback:
            warn(
                f"-host {options.host} is not loopback and {TOKEN_VARIABLE} is not set, so anyone "
                "who can reach the port can query the model and read its vocabulary"
            )
        # A page that rebinds its name to this address has no token, so a token is defense enough.
        checks_host = options.allowHost or (is_loopback and not token)
        hosts = "localhost", options.host, *options.allowHost
        names = frozenset(_parse_host_name(os.fsencode(host)) for host in hosts) - {""}
        return cls(
            hashlib.sha256(token.encode()).digest() if token else None,
            names if checks_host else None,
        )

    def check_host(self, headers: Headers) -> None:
        """After DNS rebinding a page is same-origin, but its Host header has the page's name."""
        host = headers.get(b"host", b"localhost")  # optional in HTTP/1.0, which no browser uses
        if self.host_names is not None and (
            len(host) > MAX_HOST_BYTES or _parse_host_name(host) not in self.host_names
        ):
            raise RequestError(403, "the Host header has an unknown name; add it with -allowHost")

    def check_client(self, headers: Headers) -> None:
        """Reject a request that a page of another origin made, or that lacks the token."""
        if site := headers.get(b"sec-fetch-site"):
            is_cross_origin = site not in (b"same-origin", b"none")
        elif origin := headers.get(b"origin"):
            is_cross_origin = origin.partition(b"://")[2] != headers.get(b"host")
        else:
            is_cross_origin = False
        if is_cross_origin:
            raise RequestError(403, "cross-origin requests from browsers are not accepted")
        if self.token_digest:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            digest = hashlib.sha256(token.strip()).digest()
            if not hmac.compare_digest(digest, self.token_digest) or scheme.lower() != b"bearer":
                message = f"send the header `Authorization: Bearer` with {TOKEN_VARIABLE}'s value"
                raise RequestError(401, message, headers={"WWW-Authenticate": "Bearer"})
