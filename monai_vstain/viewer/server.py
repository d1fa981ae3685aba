"""The web server under the viewer and the studies, and who may reach it."""

from __future__ import annotations

import hmac
import ipaddress
import logging
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from flask import Blueprint, Flask, Response, abort, g, request, send_file
from waitress import create_server
from werkzeug.exceptions import HTTPException
from xstatic.pkg import leaflet

from monai_vstain.utils import InputError

_STATIC = Path(__file__).with_name("static")
_ASSETS = {path.name: path for path in (*_STATIC.glob("*.[jc]s*"), *Path(leaflet.BASE_DIR).glob("leaflet.*s"))}
_LOCAL_NAMES = ["127.0.0.1", "localhost"]
_MAX_BODY_BYTES = 1 << 16
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def add_page(routes: Flask | Blueprint, page: str, prefix: str = "") -> None:
    """Serve the file ``page`` of ``static/`` at ``prefix/``, with its scripts and styles."""

    @routes.get(f"{prefix}/")
    def front() -> Response:
        return Response((_STATIC / page).read_bytes(), mimetype="text/html")

    @routes.get(f"{prefix}/assets/<name>")
    def asset(name: str) -> Response:
        return send_file(_ASSETS.get(name) or abort(404), conditional=False, etag=False)


def guarded_app(holders: Mapping[str, str]) -> Flask:
    """An application that answers only below ``/TOKEN/``, and only under a host name that is its own.

    The token is in the path and not in a cookie, since browsers send cookies to every port of a host.

    Args:
        holders: by token, who holds it. Views find that in ``flask.g.holder``, and get no ``token`` argument.
    """
    app = Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=_LOCAL_NAMES, MAX_CONTENT_LENGTH=_MAX_BODY_BYTES)

    @app.before_request
    def check_token() -> None:
        if request.view_args is None:  # Routing has failed, and says why.
            return
        given = request.view_args.pop("token").encode()
        g.holder = next((name for token, name in holders.items() if hmac.compare_digest(token.encode(), given)), None)
        if g.holder is None:
            abort(403, "This link is not valid; use the whole link as it was printed.")

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        return Response(error.description, error.code, mimetype="text/plain")

    @app.errorhandler(InputError)
    def report(error: InputError) -> Response:
        return Response(str(error), 422, mimetype="text/plain")

    return app


class Server:
    """Takes its port at once, so that a busy one is reported before any slow work.

    Args:
        host: the IPv4 address to listen on.
        port: 0 for any free one.
        url: the address by which others reach it, if that is not ``host`` and ``port``.
    """

    def __init__(self, host: str = "127.0.0.1", port: int = 0, url: str | None = None) -> None:
        try:
            address = ipaddress.IPv4Address("127.0.0.1" if host == "localhost" else host)
        except ValueError:
            raise InputError(f"--host {host}: must be an IPv4 address of this machine; give a name by --url.") from None
        if address.is_unspecified and not url:
            raise InputError(f"--host {host}: needs --url too, the address by which others reach this machine.")
        try:
            self._socket = socket.create_server((str(address), port))
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise InputError(f"{host}:{port}: {cause}; choose another --port or --host.") from None
        self.url = url or f"http://{address}:{self._socket.getsockname()[1]}"
        self._names = [*_LOCAL_NAMES, str(address), str(urlsplit(self.url).hostname)]
        if not address.is_loopback:
            print(f"Other machines can reach {host}, and plain HTTP is not encrypted: use a network that you trust.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._socket.close()

    def link(self, token: str) -> str:
        return f"{self.url}/{token}/"

    def web_server(self, app: Flask) -> Any:
        """Waitress's server of ``app``, whose ``run`` serves until Ctrl+C."""
        app.config["TRUSTED_HOSTS"] = self._names
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # Tiles always queue.
        # Reading ahead lets a request see that its browser has gone.
        limits = {"threads": 8, "max_request_body_size": _MAX_BODY_BYTES, "channel_request_lookahead": 1}
        return create_server(app, sockets=[self._socket], **limits)
