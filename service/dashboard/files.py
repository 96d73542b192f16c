"""The page and its assets. They hold no data, so they need no key."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from bandit.errors import NotFound

router = APIRouter()

_ASSETS = {path.name: path for path in Path(__file__).with_name("assets").iterdir()}
_CSP_DIRECTIVES = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # the browser refuses to parse any string as HTML
)
_HEADERS = {
    "content-security-policy": "; ".join(_CSP_DIRECTIVES),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",  # or an upgrade could mix old modules with new
}


@router.get("/", name="dashboard")
async def get_index_page() -> Response:
    return await get_asset("index.html")


@router.get("/assets/{name}", name="dashboard")
async def get_asset(name: str) -> Response:
    if name not in _ASSETS:
        raise NotFound(f"the dashboard has no asset named {name!r:.100}")
    return FileResponse(_ASSETS[name], headers=_HEADERS)
