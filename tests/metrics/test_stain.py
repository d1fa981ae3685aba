import numpy as np
import pytest
import torch
from monai.metrics import SSIMMetric
from scipy import ndimage
from skimage.color import rgb2hed
from skimage.metrics import peak_signal_noise_ratio

from monai_vstain.metrics import SharpnessMetric, dye_correlation, paper_scores, score_stain, selection_score
from tests.helpers import stain

REAL = stain((192, 192))


def test_psnr_and_ssim_agree_with_other_implementations():
    virtual = ndimage.gaussian_filter(REAL, (0, 1.5, 1.5))
    scores = score_stain(virtual, REAL)
    assert scores["psnr"] == pytest.approx(peak_signal_noise_ratio(REAL, virtual, data_range=1), abs=1e-3)
    assert scores["ssim"] == pytest.approx(
        SSIMMetric(2)(*(torch.from_numpy(x)[None] for x in (virtual, REAL))).item(), abs=1e-3
    )
    assert scores["sharpness"] < 0.8
    assert scores["drift_px"] < 0.1


def test_a_shift_shows_as_drift_and_aligning_undoes_it():
    scores = score_stain(REAL[:, 3:163, 4:164], REAL[:, :160, :160])
    assert scores["drift_px"] == pytest.approx(5, abs=0.1)
    assert scores["drift_px_aligned"] < 0.2
    assert scores["ssim"] < 0.4 < 0.9 < scores["ssim_aligned"]


def test_aligning_cannot_make_other_tissue_match():
    assert score_stain(stain((192, 192), seed=5), REAL)["ssim_aligned"] < 0.3


def test_sharpness_is_a_ratio_of_gradients():
    ramp = torch.arange(8.0).expand(1, 3, 8, 8)
    assert SharpnessMetric()(3 * ramp + 4 * ramp.mT, 10 * ramp).item() == pytest.approx(0.5)
    assert SharpnessMetric()(ramp, ramp * 0).isnan()


def test_blank_fields_score_without_infinities():
    blank = np.ones((3, 64, 64), np.float32)
    scores = score_stain(blank, blank)
    assert (scores["psnr"], scores["drift_px"], selection_score(scores)) == (60, 0, 60)


def test_selection_prefers_sharp_to_blurred_and_still_to_drifting():
    sharp = {"psnr_aligned": 19.9, "sharpness": 0.75, "drift_px": 0.3}
    assert selection_score(sharp) > selection_score({"psnr_aligned": 20.6, "sharpness": 0.23, "drift_px": 0.3})
    assert selection_score(sharp) > selection_score(sharp | {"drift_px": 2})


def test_the_papers_formulas_on_a_worked_example():
    real = np.tile(np.float32([0.2, 0.6]), (3, 4, 2))
    scores = paper_scores(real + np.float32(0.1), real)
    assert scores["psnr_paper"] == pytest.approx(10 * np.log10(0.36 / 0.01))
    assert scores["ssim_paper"] == pytest.approx((2 * 0.5 * 0.4 + 1e-4) / (0.25 + 0.16 + 1e-4))
    assert paper_scores(real, real)["delta_e"] == 0 < 5 < scores["delta_e"]


def test_dye_r_is_that_of_scikit_images_haematoxylin():
    a, b = stain((64, 80), 0), (stain((64, 80), 0) + stain((64, 80), 1)) / 2
    dyes = [ndimage.gaussian_filter(rgb2hed(image, channel_axis=0)[0], 3).ravel() for image in (a, b)]
    assert dye_correlation(a, b, mpp=0.25) == pytest.approx(np.corrcoef(*dyes)[0, 1], abs=1e-4)
    assert np.isnan(dye_correlation(np.ones_like(a), b))


def test_nuclei_choose_a_model_where_they_were_counted():
    scores = {"psnr_aligned": 20, "sharpness": 0.9, "drift_px": 0, "nuclei_f1": 0.6, "dye_r": 0.7}
    assert selection_score(scores) == pytest.approx(23)
    assert selection_score(scores) > selection_score(scores | {"psnr_aligned": 21, "nuclei_f1": 0.5})
    assert selection_score(scores) > selection_score(scores | {"nuclei_f1": 0.65, "sharpness": 0.4})
    assert selection_score(scores | {"nuclei_f1": np.nan}) == 20
