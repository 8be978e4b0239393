"""Access lists in the text form in which Windows gives them."""

import pytest

from graphkey._base.acl import others_can_write

ME, OTHER = "S-1-5-21-1-2-3-1001", "S-1-5-21-1-2-3-1002"
PRIVATE = f"O:{ME}D:(A;OICIID;FA;;;SY)(A;OICIID;FA;;;BA)(A;OICIID;FA;;;{ME})"


@pytest.mark.parametrize(
    ("descriptor", "is_open"),
    [
        (PRIVATE, False),
        (PRIVATE + "(A;OICI;0x1200a9;;;BU)", False),
        (PRIVATE + "(D;;FA;;;WD)(A;;GRGX;;;AU)", False),
        (PRIVATE + "(A;ID;0x1301bf;;;AU)", True),
        (PRIVATE + "(A;CI;DCLC;;;BU)", True),
        (PRIVATE + f"(A;;WD;;;{OTHER})", True),
        (PRIVATE.replace(ME, OTHER, 1), True),
        (f"O:{ME}D:NO_ACCESS_CONTROL", True),
        (f"O:{ME}", True),
    ],
)
def test_any_right_but_reading_for_anybody_else_opens_a_folder(descriptor, is_open):
    assert others_can_write(descriptor, ME) == is_open
