"""What the shipped weights learn from, and what they never see."""

from pathlib import Path

import numpy as np
import pandas as pd

SHARES = {
    "nuclei": {"tnbc": 0.55, "nuinsseg_binary": 0.45, "skin": 0.08},
    "msr": {"monuseg": 0.8, "tnbc": 0.1, "nuinsseg_binary": 0.04, "skin": 0.06},
    "msr_free": {"tnbc": 0.45, "nuinsseg_binary": 0.15, "skin": 0.4},
}
"""Each source's share of a model's patches, against the others'. The slide of skin has no labels."""


def labelled_rows(data):
    """The three labelled sets as one manifest. Of NuInsSeg's organs, every fifth is for testing and two validate."""
    tables = []
    for source in ("monuseg", "tnbc", "nuinsseg_binary"):
        table = pd.read_csv(Path(data) / source / "manifest.csv", dtype={"id": str})
        if source == "nuinsseg_binary":
            organ = pd.factorize(table["group"])[0]
            split = np.select([organ % 5 == 4, np.isin(organ, (5, 12))], ["test", "val"], "train")
            table = table.assign(instances=table["mask"], mpp=0.25, split=split)
        for column in ("image", "instances"):
            table[column] = [Path(data).resolve() / source / name for name in table[column]]
        tables.append(table[["id", "image", "instances", "group", "split", "mpp"]].assign(source=source))
    return pd.concat(tables, ignore_index=True)
