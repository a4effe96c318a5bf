import hashlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from datamodules.downloads import DownloadError, download

CONTENT = random.Random(0).randbytes(3000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        asked = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        start = asked * server.knows_ranges
        server.starts.append(asked)
        server.before_answer()
        if start >= len(CONTENT):
            self.send_error(416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(CONTENT) - start))
        self.end_headers()
        self.wfile.write(CONTENT[start:][: server.breaks.pop(0) if server.breaks else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `CONTENT`, and breaks each answer off after the next of `breaks` bytes."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.starts, server.breaks, server.shown, server.knows_ranges = [], [], [], True
        server.before_answer = lambda: None
        url, md5 = f"http://127.0.0.1:{server.server_port}/file", hashlib.md5(CONTENT).hexdigest()
        server.download = lambda: download(url, tmp_path / "file", md5, 60, lambda *n: server.shown.append(n))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def assert_whole(folder):
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"file": CONTENT}


def test_a_broken_download_goes_on_by_itself_and_in_the_next_command(tmp_path, server):
    server.breaks = [1000, 500, 0]
    with pytest.raises(DownloadError, match="broke after 1,500 of 3,000 bytes"):
        server.download()
    server.download()
    server.download()
    assert (server.starts, server.shown[-1]) == ([0, 1000, 1500, 1500], (3000, 3000))
    assert_whole(tmp_path)


@pytest.mark.parametrize("knows_ranges", [True, False])
@pytest.mark.parametrize(
    "left", [CONTENT[:700], CONTENT, b"wrong", CONTENT + b"more"], ids=["part", "all", "wrong", "too long"]
)
def test_whatever_was_left_the_file_ends_whole(tmp_path, server, left, knows_ranges):
    (tmp_path / "file.part").write_bytes(left)
    server.knows_ranges = knows_ranges
    server.download()
    assert_whole(tmp_path)


def test_two_downloads_that_no_lock_keeps_apart_both_succeed(tmp_path, server):
    server.before_answer = threading.Barrier(2).wait
    with ThreadPoolExecutor() as pool:
        for future in [pool.submit(server.download) for _ in range(2)]:
            future.result()
    assert_whole(tmp_path)
