"""The halo that a super-resolution model needs: how far from a cut its x8 output differs from the uncut image's.

python benchmarks/msr_halo.py DATA/monuseg/manifest.csv MODEL [ROWS]

One strip of a validation field, ROWS input pixels high, is enlarged whole and cut. A cut is a tile's edge, so the
difference at each distance from it is the seam that such a halo would leave.
"""

import fire
import torch
from common import fields_of, table

from monai_vstain import load_model
from monai_vstain.networks import AtScale, halvings

KEPT_PX, CUT_PX = 48, 24


@torch.inference_mode()
def main(manifest, model, rows=16):
    network = AtScale(load_model(model, "cpu").network, 8).to(memory_format=torch.channels_last)
    field = torch.from_numpy(fields_of(manifest, "image", "val")[0]).permute(2, 0, 1)[None] / 255
    strip = halvings(field[..., : 8 * int(rows), : 8 * (KEPT_PX + CUT_PX)], 8)[0]
    whole, cut = (network(part)[..., : 8 * KEPT_PX].clamp(0, 1) for part in (strip, strip[..., :KEPT_PX]))
    by_distance = (255 * (whole - cut).abs()).amax(dim=(0, 1, 2)).view(KEPT_PX, 8).amax(dim=1).flip(0)
    halos = (0, 2, 4, 6, 8, 12, 16, 24, 32, 40)
    table(("Halo, input px", *halos), [("Largest seam, grey levels", *(f"{by_distance[h:].max():.3f}" for h in halos))])
    print(f"Tiles get {network.reach} px.")


if __name__ == "__main__":
    fire.Fire(main)
