"""Access control and size limits, applied before a request's body is read."""

import json
import re
import secrets
from dataclasses import dataclass
from ipaddress import ip_address

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metier.errors import MetierError

UPLOADS_PATH = "/api/uploads"
MAX_JSON_BYTES = 16 * 2**20
_MIN_TOKEN_LENGTH = 16
_LOOPBACK_HOST_PATTERN = re.compile(rb"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_SECURITY_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def validate_token(host: str, token: str | None) -> None:
    """Raise `MetierError` if `token` is malformed, or is missing although `host` is not loopback."""
    hint = 'Generate one with: python -c "import secrets; print(secrets.token_urlsafe())"'
    if token is None:
        if not _is_loopback(host):
            raise MetierError(f"Other machines can reach {host}, so set a token in METIER_TOKEN.\n{hint}")
    elif len(token) < _MIN_TOKEN_LENGTH or not re.fullmatch("[!-~]+", token):
        raise MetierError(
            f"A token needs at least {_MIN_TOKEN_LENGTH} ASCII characters, and no spaces.\n{hint}"
        )


def build_error_response(status_code: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps({"detail": detail}), status_code, headers, "application/json")


@dataclass(frozen=True)
class SecurityMiddleware:
    """Checks each request's host, origin, token and size, and adds security headers to the response."""

    app: ASGIApp
    token: str | None
    max_upload_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        is_http = scope["type"] == "http"
        error_response = self._check_request(scope["path"], dict(scope["headers"])) if is_http else None
        await (error_response or self.app)(scope, receive, send_with_headers)

    def _check_request(self, path: str, headers: dict[bytes, bytes]) -> Response | None:
        """Return an error response, or None if the request is allowed."""
        host = headers.get(b"host", b"")
        is_api = path.startswith("/api/")
        # Prevents DNS rebinding. With a token this is unnecessary, because another site cannot know it.
        if not self.token and not _LOOPBACK_HOST_PATTERN.fullmatch(host):
            return build_error_response(
                403, "Without a token, the Host must be localhost, 127.0.0.1 or [::1]."
            )
        is_cross_site = is_api and headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
        if is_cross_site or headers.get(b"origin") not in (None, b"http://" + host, b"https://" + host):
            return build_error_response(403, "Cross-origin requests are not allowed.")
        if self.token and is_api and path != "/api/health":
            scheme, _, request_token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secrets.compare_digest(request_token, self.token.encode()):
                detail = 'Send the server\'s token as "Authorization: Bearer TOKEN".'
                return build_error_response(401, detail, {"WWW-Authenticate": "Bearer"})
        if b"transfer-encoding" in headers:
            return build_error_response(411, "A request with a body needs a Content-Length header.")
        if path == UPLOADS_PATH:
            max_bytes, hint = self.max_upload_bytes, "Start the server with a larger --max-upload"
        else:
            max_bytes, hint = MAX_JSON_BYTES, "Send smaller batches, or upload a file"
        if int(headers.get(b"content-length", 0)) > max_bytes:
            return build_error_response(
                413, f"The body exceeds the limit of {max_bytes // 2**20:,} MB. {hint}."
            )
        return None
