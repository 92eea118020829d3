"""Reads modules and a request from stdin, calls the last module's `main`, and writes its answer to stdout."""

import json
import os
import sys
import types


def boot() -> None:
    job = json.loads(sys.stdin.buffer.read())
    # Whatever the program or its children print goes to stderr, so that stdout holds the answer alone.
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    for name, source in job["modules"]:
        module = sys.modules[name] = types.ModuleType(name)
        exec(compile(source, name, "exec"), module.__dict__)
    value = module.main(job["request"])
    with answer:
        answer.write(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))


if __name__ == "__main__":
    boot()
