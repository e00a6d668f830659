"""One msqlite writer, the twin of src/writer.rs. Arguments: SETUP FILE WRITES."""

import sys
import time
from pathlib import Path

from msqlite import Database, MSQLite

setup, path, writes = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])

if setup == "table":
    def transaction():
        return MSQLite(path, "log", {"id PRIMARY KEY": int, "at": float, "entry": str})
else:
    transaction = Database(path, pragmas=(f"synchronous={setup}",), timeout_s=None).write

with transaction() as tx:
    tx.execute("CREATE TABLE IF NOT EXISTS log (id INTEGER PRIMARY KEY, at REAL, entry TEXT)")

print("ready", flush=True)
start = int(input())
time.sleep(max(0, start - time.time_ns()) / 1e9)
times = [time.time_ns()]
for _ in range(writes):
    with transaction() as tx:
        tx.execute("INSERT INTO log (at, entry) VALUES (?, ?)", (1.0, "entry"))
    times.append(time.time_ns())
print(*times, flush=True)
sys.stdin.read()
