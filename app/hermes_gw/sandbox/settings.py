"""The `sandbox` section."""

from typing import Annotated, Literal

from msgspec import Meta

from hermes_gw.core.units import Count, Duration, Settings, Size
from hermes_gw.outbound.allowlist import Allowlist


class SandboxSettings(Settings, frozen=True):
    timeout: Duration | None = Duration(30)
    memory: Size | None = Size(512 * 1024**2)
    processes: Count | None = 50
    open_files: Annotated[int, Meta(ge=16)] | None = 256
    workspace: Size | None = Size(1024**3)
    max_stdout: Count | None = 10_000
    max_stderr: Count | None = 5_000
    max_at_once: Count | None = 8
    pool: Annotated[int, Meta(ge=0, le=64)] = 1
    network: Literal["none", "restricted"] = "none"
    domains: tuple[str, ...] = ()
    python: str | None = None
    readable: tuple[str, ...] = ()
    namespaces: bool = True
    landlock: bool = True
    landlock_abi: Count | None = None

    def __post_init__(self) -> None:
        if not (self.namespaces or self.landlock):
            raise ValueError("`namespaces` and `landlock` cannot both be off, since code would not be confined")
        if self.timeout is not None and self.timeout <= 0:
            raise ValueError("`timeout` must be above 0; null lifts the limit")
        if self.memory is not None and self.memory < 16 * 1024**2:
            raise ValueError("`memory` must be at least 16MB, or no interpreter starts")
        if self.network == "restricted" and not self.domains:
            raise ValueError("`network: restricted` needs `domains`, the hosts that code may reach")
        try:
            Allowlist(self.domains)
        except ValueError as error:
            raise ValueError(f"In `domains`, {error}") from None
        for path in self.readable:
            if not path.startswith("/") or not path.strip("/"):
                raise ValueError(f"`readable` takes absolute paths below the root, not {path!r}")
