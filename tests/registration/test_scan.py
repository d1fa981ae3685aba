import numpy as np
import pytest

from monai_vstain.registration.scan import Scan
from monai_vstain.slides import ArraySlide
from tests.helpers import texture


@pytest.mark.parametrize(("edge", "bright"), [(300, False), (0, True)])
def test_dark_glass_beside_much_tissue_is_not_brightfield_but_black_padding_may_be(edge, bright):
    pixels = 20000 + 2000 * texture((256, 256), 2)
    pixels[:, :48] = edge
    assert Scan(ArraySlide(pixels.astype(np.uint16))).bright is bright
