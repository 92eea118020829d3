"""Ordinary programs that must work in a sandbox, wherever its Python comes from."""

# Imports what the names in the variable WANTED say, then uses the modules that need a library or the system.
STANDARD_LIBRARY = """
import importlib, warnings
warnings.simplefilter("ignore")
for name in WANTED:
    importlib.import_module(name)

import asyncio, bz2, csv, decimal, hashlib, lzma, os, shutil, sqlite3, ssl, statistics, subprocess, sys, sysconfig
import tarfile, tempfile, uuid
from concurrent.futures import ThreadPoolExecutor

database = sqlite3.connect("data.db")
database.executescript("pragma journal_mode=wal; create table t(n); insert into t values (2), (4)")
assert statistics.mean(n for n, in database.execute("select n from t")) == decimal.Decimal(3)
assert lzma.decompress(lzma.compress(bz2.compress(b"x"))).startswith(b"BZ") and "中".encode("gb18030") == b"\\xd6\\xd0"
assert ssl.create_default_context().check_hostname and hashlib.scrypt(uuid.uuid4().bytes, salt=b"s", n=2, r=1, p=1)
assert sum(ThreadPoolExecutor(8).map(abs, range(99))) and sysconfig.get_config_var("EXT_SUFFIX") and os.cpu_count()

open("helper.py", "w").write("import sqlite3, ssl; answer = 42")
open("tool", "w").write(f"#!{sys.executable}\\nimport helper; print(helper.answer)")
os.chmod("tool", 0o755)
with tempfile.TemporaryDirectory() as folder, tarfile.open("all.tar", "w") as archive:
    archive.add(shutil.copy2("tool", folder))
for command in [sys.executable, "tool"], ["./tool"], ["python3", "-m", "timeit", "-h"], ["sh", "-c", "python tool"]:
    assert subprocess.run(command, capture_output=True, check=True).stdout
try:
    subprocess.run(["sleep", "20"], timeout=0.05, start_new_session=True)
except subprocess.TimeoutExpired:
    pass

async def child():
    return await (await asyncio.create_subprocess_exec("false")).wait()

assert asyncio.run(child()) == 1
import helper
print(helper.answer)
"""
