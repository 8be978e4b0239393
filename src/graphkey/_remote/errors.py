"""What a client and its caller both know of a failure."""


class ClientError(Exception):
    """`kind` says what is at fault.

    absent, oversized, refused: one object. unreachable: the whole remote. local: this process.
    """

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
