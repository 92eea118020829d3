"""The `grpc` section."""

from hermes_gw.api.settings import split_address
from hermes_gw.core.units import Settings


class GrpcSettings(Settings, frozen=True):
    listen: str | None = None

    def __post_init__(self) -> None:
        if self.listen is not None:
            split_address(self.listen)
