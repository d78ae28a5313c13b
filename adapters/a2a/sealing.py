"""Push configs are encrypted under a key in the data folder, so that Redis never has their credentials."""

import base64
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from a2a.types import TaskPushNotificationConfig
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_FILE, _NONCE_BYTES = "push.key", 12


def _key_in(folder: Path) -> bytes:
    path = folder / KEY_FILE
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        # Linking a finished file lets only one of several processes win, and none read half a key.
        with tempfile.NamedTemporaryFile(dir=folder) as draft, suppress(FileExistsError):
            draft.write(AESGCM.generate_key(256))
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    return path.read_bytes()


class Seal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cipher: AESGCM | None = None

    def _load(self) -> AESGCM:
        self._cipher = self._cipher or AESGCM(_key_in(self._folder))
        return self._cipher

    def close(self, config: TaskPushNotificationConfig) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return base64.b64encode(
            nonce + self._load().encrypt(nonce, config.SerializeToString(), None)
        ).decode()

    def open(self, sealed: str) -> TaskPushNotificationConfig | None:
        """None if it was sealed under another key."""
        whole = base64.b64decode(sealed)
        try:
            plain = self._load().decrypt(whole[:_NONCE_BYTES], whole[_NONCE_BYTES:], None)
        except InvalidTag:
            return None
        config: TaskPushNotificationConfig = TaskPushNotificationConfig.FromString(plain)
        return config
