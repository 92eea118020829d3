"""What several platforms use to prove that an event is theirs."""

import hmac

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

from hermes_gw.channels.errors import Forged
from hermes_gw.core.units import Duration


def decrypt(key: bytes, iv: bytes, data: bytes, padded_to: int = 16) -> bytes:
    """AES-CBC with PKCS#7. Raises ValueError, which a caller must not let a stranger tell from any other refusal."""
    cipher, padding = Cipher(algorithms.AES(key), modes.CBC(iv)).decryptor(), PKCS7(8 * padded_to).unpadder()
    return padding.update(cipher.update(data) + cipher.finalize()) + padding.finalize()


def require_same(given: str, expected: str, what: str = "signature") -> None:
    if not hmac.compare_digest(given.encode(errors="replace"), expected.encode()):
        raise Forged(f"its {what} is wrong")


def require_fresh(written: str, unit_ms: int, now: int, skew: Duration) -> None:
    if not written.isdecimal() or abs(now - unit_ms * int(written[:20])) > skew.ms:
        raise Forged(f"its time is more than {skew} off")
