"""Confined subprocesses and their pool. The confinement itself is the launcher in native/sandbox/."""
