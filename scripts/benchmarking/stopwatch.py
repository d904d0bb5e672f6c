"""Run a shell command, and print its duration in seconds and its peak memory in kilobytes.

This is a separate program because a child process inherits its parent's peak memory.
"""

import os
import sys
import time

started = time.perf_counter()
silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp("sh", ["sh", "-ec", sys.argv[1]], os.environ, file_actions=silence), 0)
print(time.perf_counter() - started, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
