import numpy as np

from monai_vstain.registration.scan import Scan
from monai_vstain.slides import ArraySlide
from tests.helpers import texture


def test_dark_glass_beside_much_tissue_is_not_brightfield():
    pixels = 20000 + 2000 * texture((256, 256), 2)
    pixels[:, :48] = 300
    assert not Scan(ArraySlide(pixels.astype(np.uint16))).bright
