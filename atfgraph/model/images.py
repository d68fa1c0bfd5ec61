"""Put an image in a message."""

from base64 import b64encode
from pathlib import Path
from typing import Any, Literal

_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


def image(
    source: str | bytes | Path, *, media_type: str | None = None, detail: Literal["low", "high", "auto"] | None = None
) -> dict[str, Any]:
    """Return a content part for the image at a URL, in a file or in bytes."""
    if isinstance(source, str):
        # A string is never read as a path: it may come from a caller, who could then have any file sent out.
        if not source.lower().startswith(("http://", "https://", "data:")):
            raise ValueError("An image given as a string must be an http, https or data URL. For a file, pass a Path.")
        url = source
    elif not isinstance(source, Path | bytes | bytearray):
        raise TypeError(
            f"An image is a URL, a Path or bytes, not a {type(source).__name__}. From a file, pass .read()."
        )
    else:
        data = source.read_bytes() if isinstance(source, Path) else source
        url = f"data:{media_type or _media_type_of(data)};base64,{b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url, "detail": detail} if detail else {"url": url}}


def _media_type_of(data: bytes) -> str:
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp"
    for signature, media_type in _SIGNATURES.items():
        if data.startswith(signature):
            return media_type
    raise ValueError("The image is not a PNG, JPEG, GIF or WebP. If the provider reads its format, pass media_type=.")
