"""How a webhook's messages are signed, sealed and written."""

import base64
import hashlib
from collections.abc import Callable
from typing import NoReturn
from xml.parsers import expat

from hermes_gw.channels.ciphers import decrypt, require_fresh, require_same
from hermes_gw.channels.contract import WebRequest
from hermes_gw.channels.errors import Forged, Malformed
from hermes_gw.channels.wecom.settings import WeComSettings

_MAX_XML = 256 * 1024
# People paste these into messages, and XML has no way to write them.
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))


def signature(token: str, timestamp: str, nonce: str, sealed: str) -> str:
    return hashlib.sha1("".join(sorted((token, timestamp, nonce, sealed))).encode(errors="replace")).hexdigest()


def unseal(encoded_key: str, corp_id: str, sealed: str) -> bytes:
    """Only for what has a right signature. Inside are 16 random bytes, a length, the message and its company."""
    key = base64.b64decode(f"{encoded_key}=")
    try:
        plain = decrypt(key, key[:16], base64.b64decode(sealed), 32)
    except ValueError:
        raise Forged("it cannot be decrypted with `encoding_aes_key`") from None
    end = 20 + int.from_bytes(plain[16:20])
    require_same(plain[end:].decode(errors="replace"), corp_id, "company id")
    return plain[20:end]


def opened(request: WebRequest, find: Callable[[bytes], str], settings: WeComSettings, now: int) -> bytes:
    """The message, or a handshake's echo. `find` takes the sealed text from a body. A robot has no company id."""
    query = request.query
    try:
        # A plus that was not escaped is read as a space.
        sealed = query["echostr"].replace(" ", "+") if request.method == "GET" else find(request.body)
    except (KeyError, Malformed):
        raise Forged("it holds nothing that is signed") from None
    timestamp = query.get("timestamp", "")
    expected = signature(settings.token or "", timestamp, query.get("nonce", ""), sealed)
    require_same(query.get("msg_signature", ""), expected)
    require_fresh(timestamp, 1000, now, settings.max_skew)
    return unseal(settings.encoding_aes_key or "", settings.corp_id, sealed)


def fields(xml: bytes) -> dict[str, str]:
    """The text of each child of the root. A document type is refused, and with it every entity."""
    if len(xml) > _MAX_XML:
        raise Malformed("it is larger than 256 KB")
    found: dict[str, list[str]] = {}
    path: list[str] = []

    def text(data: str) -> None:
        if len(path) == 2:
            found.setdefault(path[1], []).append(data)

    def refuse(*_: object) -> NoReturn:
        raise Malformed("it has a document type")

    parser = expat.ParserCreate("utf-8")
    parser.StartDoctypeDeclHandler = refuse
    parser.StartElementHandler = lambda name, _: path.append(name)
    parser.EndElementHandler = lambda _: path.pop()
    parser.CharacterDataHandler = text
    try:
        parser.Parse(xml.translate(None, _CONTROLS), True)
    except expat.ExpatError as error:
        raise Malformed(f"it is not XML ({error})") from None
    return {name: "".join(pieces) for name, pieces in found.items()}
