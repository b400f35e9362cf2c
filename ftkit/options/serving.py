"""The options of `serve`."""

from dataclasses import dataclass

from ftkit.options.common import PoolingOptions
from ftkit.options.spec import option, parse_byte_size, raise_first_conflict

MAX_DEFAULT_WORKERS = 8
TOKEN_VARIABLE = "FTKIT_TOKEN"


@dataclass(frozen=True, kw_only=True)
class ServingOptions(PoolingOptions):
    host: str = option("127.0.0.1", "Address to listen on; 0.0.0.0 for all.", metavar="ADDRESS")
    port: int = option(8000, "Port to listen on; 0 for any free one.", minimum=0, maximum=65535)
    workers: int = option(
        0,
        f"Number of processes; by default one for each usable core, up to {MAX_DEFAULT_WORKERS}.",
        minimum=1,
        maximum=256,
    )
    allowHost: tuple[str, ...] = option(
        (), "Also accept this name in the Host header; may be repeated.", metavar="NAME"
    )
    maxBodySize: int = option(
        4_000_000, "Maximum size of a request body.", parser=parse_byte_size, metavar="SIZE"
    )
    maxBatch: int = option(2048, "Maximum number of texts in a request.", minimum=1)
    maxTextLength: int = option(1_000_000, "Maximum number of characters in a text.", minimum=1)
    maxRequests: int = option(
        128, "Maximum number of unfinished requests in each worker; others get 503.", minimum=1
    )

    def validate(self) -> None:
        super().validate()
        raise_first_conflict(
            (not self.host.strip(), "-host needs an address, such as 127.0.0.1 or 0.0.0.0"),
            (self.maxBodySize < 1, "-maxBodySize must be at least 1 byte"),
        )
