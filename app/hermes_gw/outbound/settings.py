"""The `outbound` section."""

from urllib.parse import urlsplit

from hermes_gw.core.units import Secret, Settings


class OutboundSettings(Settings, frozen=True):
    proxy: Secret | None = None
    no_proxy: tuple[str, ...] = ()
    ca_file: str | None = None

    def __post_init__(self) -> None:
        if self.proxy:
            check_url(self.proxy, "proxy")


def check_url(url: str, key: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f"`{key}` must be an address such as http://127.0.0.1:8000")
