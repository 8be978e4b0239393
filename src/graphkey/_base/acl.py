"""Who may write to a folder on Windows, where the mode bits say nothing."""

import re
import sys

# The system, administrators, the installer of Windows, and two that stand for a file's owner.
_TRUSTED = frozenset(
    """SY BA CO OW S-1-5-18 S-1-5-32-544 S-1-3-0 S-1-3-4
    S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464""".split()
)
_READING_RIGHTS = frozenset("FR FX GR GX RC CC SW WP LO".split())
_READING_MASK = 0xA01200A9  # the same rights as bits, and the one to wait for the folder
_OWNER_AND_LIST = 0x1 | 0x4
_FILE_OBJECT, _REVISION, _TOKEN_QUERY, _TOKEN_USER = 1, 1, 0x8, 1


def others_can_write(descriptor: str, user: str) -> bool:
    """`descriptor` and the user's id are in Windows's SDDL. A right that is not known counts."""
    trusted, owner = _TRUSTED | {user}, re.match(r"O:(S-[-\d]+|\w\w)", descriptor)
    if not owner or owner[1] not in trusted or "D:" not in descriptor:
        return True
    if "NO_ACCESS_CONTROL" in descriptor:
        return True
    for rule in re.findall(r"\((.*?)\)(?=\(|$)", descriptor.partition("D:")[2]):
        kind, _, rights, _, _, who, *_ = rule.split(";")
        if kind not in ("D", "OD", "XD") and who not in trusted and not _only_reads(rights):
            return True
    return False


def _only_reads(rights: str) -> bool:
    if rights.startswith("0x"):
        return not int(rights, 16) & ~_READING_MASK
    return _READING_RIGHTS.issuperset(re.findall("..", rights))


def is_open_to_others(folder: str) -> bool:
    """Raises OSError if Windows does not say."""
    if sys.platform != "win32":
        raise OSError("only Windows has these lists")
    import ctypes
    from ctypes import byref, wintypes

    security, kernel = (
        ctypes.WinDLL(name, use_last_error=True) for name in ("advapi32", "kernel32")
    )

    def checked(succeeded: int) -> None:
        if not succeeded:
            raise ctypes.WinError(ctypes.get_last_error())

    def as_text(descriptor: wintypes.LPVOID) -> str:
        text = wintypes.LPWSTR()
        write = security.ConvertSecurityDescriptorToStringSecurityDescriptorW
        checked(write(descriptor, _REVISION, _OWNER_AND_LIST, byref(text), None))
        try:
            return text.value or ""
        finally:
            kernel.LocalFree(text)

    held, token, size = wintypes.LPVOID(), wintypes.HANDLE(), wintypes.DWORD()
    read = security.GetNamedSecurityInfoW
    if error := read(folder, _FILE_OBJECT, _OWNER_AND_LIST, None, None, None, None, byref(held)):
        raise ctypes.WinError(error)
    user, own = (wintypes.LPVOID * 64)(), (wintypes.LPVOID * 8)()
    try:
        checked(security.OpenProcessToken(wintypes.HANDLE(-1), _TOKEN_QUERY, byref(token)))
        checked(
            security.GetTokenInformation(token, _TOKEN_USER, user, ctypes.sizeof(user), byref(size))
        )
        # As an owner, the user is written with the same short name as in any other descriptor.
        checked(security.InitializeSecurityDescriptor(own, _REVISION))
        checked(security.SetSecurityDescriptorOwner(own, wintypes.LPVOID(user[0]), False))
        name = as_text(ctypes.cast(own, wintypes.LPVOID)).removeprefix("O:")
        return others_can_write(as_text(held), name)
    finally:
        kernel.CloseHandle(token)
        kernel.LocalFree(held)
