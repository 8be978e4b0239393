"""Who signs entries, and whose are believed. docs/sharing.md has the threat model."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphkey._base.atomic import whole_file
from graphkey._base.errors import StoreError, UsageError, missing_extra
from graphkey._base.failures import Corrupt
from graphkey._base.settings import Settings
from graphkey._store.entries import MANIFEST, SIGNATURE, UNSIGNED, Entry, Store
from graphkey._store.hints import VERIFIED
from graphkey._store.index import Candidate, candidates_in, listing
from graphkey._store.manifest import INDEX, Manifest

_SIGNED = re.compile(rb"ed25519 ([0-9a-f]{64}) ([0-9a-f]{128})")
# In front of what is signed, so that no signature for another purpose can pass for one of these.
_CONTEXT = b"graphkey record 1\n"


class UntrustedError(StoreError):
    """The entry may be sound, but nobody we trust says so."""


@dataclass(frozen=True)
class Envelope:
    """A manifest as it travels: a line with its signature, then its exact bytes."""

    signature: bytes
    encoded: bytes
    manifest: Manifest


class Trust:
    def __init__(self, settings: Settings) -> None:
        self._signer = _private_key(settings.signing_key) if settings.signing_key else None
        self._trusted = {_public_key(given) for given in settings.trusted_keys}
        # Naming whom to trust outranks a leftover permission to trust anybody.
        self._takes_unsigned = settings.trust_unsigned and not self._trusted
        if self._signer:
            self._trusted.add(self._signer.public_key().public_bytes_raw())

    @property
    def can_write(self) -> bool:
        """A reader with no key of its own would upload only what it refuses itself."""
        return self._signer is not None or self._takes_unsigned

    def require_configured(self, what: str) -> None:
        if not (self._trusted or self._takes_unsigned):
            raise UsageError(
                f"{what} holds native code. Set GRAPHKEY_TRUSTED_KEYS to its writers' public keys, "
                "or GRAPHKEY_TRUST_UNSIGNED=1 to trust whoever can write to it."
            )

    def sign(self, entry: Entry, store: Store, theirs: Iterable[Candidate] = ()) -> bytes:
        """The entry's envelope. One that we cannot vouch for keeps the signature it came with.

        An index lists only the candidates that we vouch for, and then `theirs`, which a writer
        whom we trust has listed.
        """
        manifest, signature = entry.manifest, _signature_of(entry)
        if INDEX in manifest.key:
            ours = (each for each in candidates_in(manifest) if self._may_list(each.key, store))
            manifest = listing(manifest, ours, theirs)
        elif signature not in (None, UNSIGNED) and not (
            self._signer and self.can_vouch_for(entry, store)
        ):
            return b"%s\n%s" % (signature, Path(entry.folder, MANIFEST).read_bytes())
        encoded = manifest.seal().encode()
        if not self._signer or not (INDEX in manifest.key or self.can_vouch_for(entry, store)):
            return UNSIGNED + b"\n" + encoded
        public = self._signer.public_key().public_bytes_raw()
        proof = self._signer.sign(_CONTEXT + encoded)
        return f"ed25519 {public.hex()} {proof.hex()}\n".encode() + encoded

    def _may_list(self, digest: str, store: Store) -> bool:
        with contextlib.suppress(OSError, StoreError):
            if entry := store.read(digest):
                is_index = INDEX in entry.manifest.key
                return is_index or not self._signer or self.can_vouch_for(entry, store)
        return False

    def can_vouch_for(self, entry: Entry, store: Store) -> bool:
        """Whether it was built here, agreed with a fresh compile, or has a trusted signature."""
        signature = _signature_of(entry)
        if signature is None or store.hints.get(VERIFIED, entry.digest) == entry.manifest.digest():
            return True
        try:
            self._check_signature(signature, Path(entry.folder, MANIFEST).read_bytes())
        except UntrustedError:
            return False
        return True

    def open(self, data: bytes, digest: str) -> Envelope:
        """Nothing of a manifest is parsed before its signature has been checked."""
        signature, _, encoded = data.partition(b"\n")
        if signature != UNSIGNED and not _SIGNED.fullmatch(signature):
            raise Corrupt("its manifest has no signature line")
        if not self._takes_unsigned:
            self._check_signature(signature, encoded)
        manifest = Manifest.decode(encoded)
        if manifest.key_digest != digest:
            raise UntrustedError("it is filed under another key than its own")
        return Envelope(signature, encoded, manifest)

    def _check_signature(self, signature: bytes, encoded: bytes) -> None:
        if not (signed := _SIGNED.fullmatch(signature)):
            raise UntrustedError("it is unsigned")
        public, proof = (bytes.fromhex(part.decode()) for part in signed.groups())
        if public not in self._trusted:
            raise UntrustedError(f"it is signed by {public.hex()[:16]}..., which is not trusted")
        ed25519 = _ed25519()
        from cryptography.exceptions import InvalidSignature

        try:
            ed25519.Ed25519PublicKey.from_public_bytes(public).verify(proof, _CONTEXT + encoded)
        except InvalidSignature:
            raise UntrustedError("it was altered after it was signed") from None


def _signature_of(entry: Entry) -> bytes | None:
    """What an entry arrived with, or None if it was built here."""
    path = Path(entry.folder, SIGNATURE)
    return path.read_bytes() if path.exists() else None


def generate_keys(private_path: Path) -> tuple[Path, str]:
    """Write a new pair, and return the public key's file and its text."""
    key = _ed25519().Ed25519PrivateKey.generate()
    from cryptography.hazmat.primitives import serialization as formats

    public, public_path = (
        key.public_key().public_bytes_raw().hex(),
        private_path.with_suffix(".pub"),
    )
    for path in (private_path, public_path):
        if os.path.lexists(path) or private_path == public_path:
            raise UsageError(f"{path} exists, and a key is never overwritten. Name another file.")
    pem = key.private_bytes(
        formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption()
    )
    try:
        with whole_file(private_path, mode=0o600) as secret, whole_file(public_path) as shown:
            secret.write(pem)
            shown.write(f"{public}\n".encode())
    except OSError as error:
        raise UsageError(f"cannot write {private_path}: {error.strerror}.") from error
    return public_path, public


def _ed25519() -> Any:
    try:
        from cryptography.hazmat.primitives.asymmetric import ed25519
    except ImportError as error:
        raise missing_extra("signing", "remote") from error
    return ed25519


def _private_key(given: str) -> Any:
    ed25519 = _ed25519()
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        pem = given.encode() if "-----BEGIN" in given else Path(given).expanduser().read_bytes()
        key = load_pem_private_key(pem, None)
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ed25519.Ed25519PrivateKey):
        # The value is not shown, as it may be a mangled secret.
        raise UsageError(
            "signing_key is neither a private key from `graphkey keygen` nor its file."
        )
    return key


def _public_key(given: str) -> bytes:
    try:
        is_key = re.fullmatch("[0-9a-fA-F]{64}", given)
        key = bytes.fromhex(given if is_key else Path(given).expanduser().read_text("utf-8-sig"))
    except (OSError, ValueError):
        key = b""
    if len(key) != 32:
        raise UsageError(
            "trusted_keys lists something that is neither a public key nor its .pub file."
        )
    return key
