"""Runs the files that `plugins` names. They run again only when one has changed, so a reload keeps their state."""

import inspect
import sys
import traceback
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from hermes_gw.core.errors import ConfigError
from hermes_gw.plugin import Plugin


def load_plugins(paths: tuple[str, ...]) -> Plugin:
    """All that they register. Raises ConfigError."""
    try:
        return _run(tuple((path, Path(path).read_bytes()) for path in dict.fromkeys(paths)))
    except OSError as error:
        raise ConfigError(f"The plugin {error.filename} cannot be read: {error.strerror}.") from error


@lru_cache(4)
def _run(sources: tuple[tuple[str, bytes], ...]) -> Plugin:
    if bundle := getattr(sys, "_MEIPASS", None):
        # The executable has only the modules that the gateway imports, but the sandbox's Python has them all.
        library = f"{bundle}/{sys.platlibdir}/python{sys.version_info.major}{sys.version_info.minor}.zip"
        sys.path += [library] * (library not in sys.path)
    plugin = Plugin()
    for number, (path, source) in enumerate(sources):
        module = ModuleType(f"hermes_gw_plugin_{number}")
        module.__file__, sys.modules[module.__name__] = path, module
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
            if not callable(register := getattr(module, "register", None)):
                raise TypeError("it has no function `register(plugin)`")
            if inspect.iscoroutinefunction(register):
                raise TypeError("`register` must be a plain `def`")
            register(plugin)
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
            where = f" at line {lines[-1]}" if lines else ""
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise ConfigError(f"The plugin {path} failed to load{where}: {cause.rstrip('.')}.") from error
    return plugin
