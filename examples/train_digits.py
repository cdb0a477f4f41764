"""Trains the model of `ge demo`, and writes it with its held-out samples.

    pip install torch onnx scikit-learn
    python examples/train_digits.py ge/tools/demo_data

The data is "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, 1998, UCI
Machine Learning Repository, CC BY 4.0), in the copy that scikit-learn ships.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

HELD_OUT, EPOCHS, BATCH = 360, 40, 32


def network() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [conv, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*block(1, 16), *block(16, 32), nn.Flatten(), nn.Linear(128, 10))


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.05)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    return model.eval()


def main(folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    pixels, labels = digits.images.astype(np.uint8), digits.target.astype(np.uint8)
    images = torch.from_numpy(pixels[:, None] / np.float32(16))
    model = train(images[:-HELD_OUT], torch.from_numpy(labels[:-HELD_OUT]).long())
    torch.onnx.export(
        nn.Sequential(model, nn.Softmax(dim=1)).eval(),
        (images[:2],),
        str(folder / "digits.onnx"),
        input_names=["images"],
        output_names=["probabilities"],
        dynamic_axes={"images": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    np.savez_compressed(folder / "digits.npz", pixels=pixels[-HELD_OUT:], labels=labels[-HELD_OUT:])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
