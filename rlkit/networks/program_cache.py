"""The folder in which XLA keeps compiled programs, so that a second run skips compiling them."""

import hashlib
import importlib.util
import os
import re
import shutil
import tempfile
from pathlib import Path

import platformdirs

from rlkit.networks.internals.compiler_flags import FLAGS

MOST_BYTES = 500_000_000


def xla_flags() -> str:
    """The TF_XLA_FLAGS that turn the cache on. They are empty where it could fail a run.

    TensorFlow treats an entry that it cannot write or read as a failure to compile.
    """
    try:
        root = platformdirs.user_cache_path("rlkit") / "xla"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = root.stat()
        # Entries are machine code, so nobody else may be able to write them.
        if status.st_uid != os.getuid() or status.st_mode & 0o022 or "'" in str(root):
            return ""
        (folder := root / _machine()).mkdir(exist_ok=True)
        _trim(root)
        tempfile.TemporaryFile(dir=folder).close()
        if shutil.disk_usage(folder).free < 2 * MOST_BYTES:
            return ""
    except OSError:
        return ""
    flag = "--tf_xla_persistent_cache"
    return f"{flag}_directory='{folder}' {flag}_device_types=CPU,XLA_CPU_JIT"


def _machine() -> str:
    """Names what a program depends on, and XLA's own key leaves out. Needs Linux."""
    processor = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    spec = importlib.util.find_spec("tensorflow")
    library = Path(spec.origin if spec and spec.origin else "")
    parts = (
        re.findall(r"(?m)^(?:model|flags|Features|CPU part).*", processor),
        (library, library.stat().st_ctime_ns),  # Another version is another file.
        len(os.sched_getaffinity(0)),
        [os.environ.get(name) for name in ("XLA_FLAGS", "TF_NUM_INTRAOP_THREADS")],
        FLAGS,
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _trim(root: Path) -> None:
    """Deletes the oldest entries beyond the limit, and the empty ones that a power cut leaves."""
    entries = [(path.stat(), path) for path in root.glob("*/*.pb")]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES or not status.st_size:
            path.unlink(missing_ok=True)
