"""Color quantization: redraw a photo with 16 colors. Needs Pillow.

Usage: `python examples/colors.py [OUTPUT.png]`. The photo is by danielbuechele, under CC BY 2.0.
"""

import sys

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import fastk

N_COLORS = 16

photo = load_sample_image("china.jpg")  # ships with scikit-learn
pixels = photo.reshape(-1, 3)  # fastk reads uint8 without a copy

model = fastk.KMeans(N_COLORS, random_state=0).fit(pixels)
palette = model.cluster_centers_.round().astype(np.uint8)

rms_error = np.sqrt(model.inertia_ / pixels.size)
print(f"{len(pixels):,} pixels in {N_COLORS} colors; RMS error {rms_error:.1f} of 255")
pixel_fractions = np.bincount(model.labels_) / len(pixels)
for color in np.argsort(-pixel_fractions):
    print(f"#{palette[color].tobytes().hex()} {pixel_fractions[color]:6.1%}")

if len(sys.argv) > 1:
    Image.fromarray(palette[model.labels_].reshape(photo.shape)).save(sys.argv[1])
