import contextlib
import threading
import time

import pytest

from jaxlogic.files import atomic


def write(folder, version):
    with atomic.replacing_folder(folder) as draft:
        for name in "ab":
            (draft / name).write_text(str(version))


@pytest.mark.parametrize("can_lock", [True, False])
@pytest.mark.parametrize("can_swap", [True, False])
def test_a_reader_gets_one_whole_version(can_lock, can_swap, tmp_path, monkeypatch):
    if not can_lock:
        monkeypatch.setattr(atomic, "_locked", lambda path, exclusive: contextlib.nullcontext())
    if not can_swap:
        monkeypatch.setattr(atomic, "_exchange", lambda first, second: False)

    def read_slowly(folder):
        first = (folder / "a").read_text()
        time.sleep(0.002)
        return first, (folder / "b").read_text()

    folder, seen = tmp_path / "model", set()
    write(folder, 0)
    writer = threading.Thread(target=lambda: [write(folder, version) for version in range(60)])
    writer.start()
    while ("59", "59") not in seen:
        seen.add(atomic.read_folder(folder, read_slowly))
        assert all(a == b for a, b in seen)
        time.sleep(0.001)  # Or the writer would seldom find the lock free.
    writer.join()
