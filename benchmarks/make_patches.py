"""Make a collection of image-patch vectors, for `quality.py`. Needs the extra `bench`.

python benchmarks/make_patches.py FOLDER

A document is the 257 DINOv2 vectors of a random crop of a scikit-image photograph. A query is
32 vectors of another, smaller crop. As in ColPali, each vector has length 1.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from skimage import color, data
from transformers import AutoModel

import voroprune

PHOTOGRAPHS = "astronaut brick camera chelsea coffee coins grass gravel moon page rocket text"
DOCUMENTS, QUERIES = 720, 240
MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


@torch.no_grad()
def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    images = [getattr(data, name)() for name in PHOTOGRAPHS.split()]
    images = [image if image.ndim == 3 else color.gray2rgb(image) for image in images]

    def encoded_crop(number: int, least: float, most: float) -> np.ndarray:
        image = images[number % len(images)]
        side = int(min(image.shape[:2]) * rng.uniform(least, most))
        top, left = (rng.integers(size - side + 1) for size in image.shape[:2])
        crop = (torch.tensor(image[top : top + side, left : left + side]) / 255 - MEAN) / DEVIATION
        pixels = torch.nn.functional.interpolate(crop.permute(2, 0, 1)[None], 224, mode="bicubic")
        return torch.nn.functional.normalize(model(pixels).last_hidden_state[0]).half().numpy()

    docs = [encoded_crop(i, 0.3, 0.8) for i in range(DOCUMENTS)]
    queries = [rng.choice(encoded_crop(i, 0.2, 0.5), 32, replace=False) for i in range(QUERIES)]
    voroprune.write(docs, folder / "corpus.npz")
    voroprune.write(queries, folder / "queries.npz")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
