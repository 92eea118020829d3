"""The `server` section."""

from hermes_gw.core.units import Duration, Settings, Size


def split_address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not host or not port.isascii() or not port.isdigit() or int(port) > 65535:
        raise ValueError("`listen` must be HOST:PORT, such as 127.0.0.1:8080")
    return host.strip("[]"), int(port)


class TlsSettings(Settings, frozen=True):
    certificate: str
    key: str


class ServerSettings(Settings, frozen=True):
    listen: str = "127.0.0.1:8080"
    max_body: Size | None = Size(16 * 1024 * 1024)
    tls: TlsSettings | None = None
    drain: Duration = Duration(25)
    keep_alive: Duration = Duration(10)

    def __post_init__(self) -> None:
        split_address(self.listen)
        if not self.keep_alive or (self.max_body is not None and not self.max_body):
            raise ValueError("`keep_alive` and `max_body` may not be 0")
