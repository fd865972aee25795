"""An origin that serves products from SQLite, and tags each page with what it shows."""

import argparse
import json
import re
import sqlite3
from contextlib import closing
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def page(database: Path, path: str) -> tuple[object | None, str]:
    """Return the content at `path`, or None, and its tag."""
    with closing(sqlite3.connect(database)) as connection:
        connection.row_factory = sqlite3.Row
        if path == "/products":
            return [dict(row) for row in connection.execute("SELECT * FROM product")], "products"
        if match := re.fullmatch(r"/products/([1-9][0-9]{0,17})", path):
            row = connection.execute("SELECT * FROM product WHERE id = ?", [match[1]]).fetchone()
            return row and dict(row), f"product-{match[1]}"
    return None, "nothing"


def serve(database: Path, host: str, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            content, tag = page(database, self.path.partition("?")[0])
            body = json.dumps(content).encode()
            self.send_response(HTTPStatus.NOT_FOUND if content is None else HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            # Only Weir keeps the page: no purge could reach a browser's copy.
            self.send_header("Cache-Control", "public, max-age=0, s-maxage=3600")
            self.send_header("Surrogate-Key", tag)
            self.end_headers()
            self.wfile.write(body)

    ThreadingHTTPServer((host, port), Handler).serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    serve(options.database, options.host, options.port)
