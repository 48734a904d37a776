"""The keyed hash of a client id, which identifies a client where the id must not be stored.

The key is random and specific to the workspace, so a hash that leaves the workspace, as in an
exported audit log, cannot be matched with a list of ids.
"""

import hashlib
import sqlite3
from collections.abc import Iterable

HASH_BYTES = 16


def hash_client_ids(store: sqlite3.Connection, client_ids: Iterable[str]) -> list[str]:
    """Return the keyed BLAKE2b hash of each id, in hexadecimal. Ids are hashed as exact text.

    Hashes that will be stored must come from a connection of `write_store`: `read_store` can
    upgrade a store in memory, with a temporary key.
    """
    key = read_hash_key(store)
    return [hash_id(key, client_id) for client_id in client_ids]


def read_hash_key(store: sqlite3.Connection) -> bytes:
    return store.execute("SELECT key FROM client_hash_key").fetchone()[0]


def hash_id(key: bytes, text: str) -> str:
    content = text.encode(errors="surrogatepass")
    return hashlib.blake2b(content, key=key, digest_size=HASH_BYTES).hexdigest()
