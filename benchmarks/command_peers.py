"""The part of commands.py that does the same jobs with other tools, in its folder of inputs."""

import tifffile
import torch
from disturbed_pairs import Case
from monai.inferers import SlidingWindowInferer

from monai_vstain import load_model
from monai_vstain.networks import freeze
from monai_vstain.slides import open_slide
from monai_vstain.transforms import ScaleChannels


@torch.inference_mode()
def sliding_window(run: str) -> None:
    model = load_model(run, "cpu")
    image = ScaleChannels(model.facts.mean, model.facts.std)(tifffile.imread("stain.ome.tif"))
    stain = SlidingWindowInferer((512, 512), overlap=0.25)(image[None], model.network)[0]
    pixels = stain.clamp_(0, 1).mul_(255).round_().byte().permute(1, 2, 0).numpy()
    tifffile.imwrite("stock.tif", pixels, tile=(512, 512), compression="jpeg", compressionargs={"level": 90})


@torch.inference_mode()
def instanseg() -> None:
    from nuclei_speed import instanseg_network

    pixels = torch.from_numpy(open_slide("nuclei.ome.tif").read()) / 255
    network = freeze(instanseg_network())
    for band in pixels[None].split(512, dim=2):
        network(band[..., : band.shape[2] // 16 * 16, : band.shape[3] // 16 * 16])


def itk() -> None:
    import registration

    registration.itk(Case("", open_slide("fixed.ome.tif").read(), open_slide("moving.ome.tif").read(), None))
