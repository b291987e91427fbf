from functools import cache

import numpy as np
from PIL import Image
from skimage import data


def pan(still="astronaut", frames=4, height=32, width=32):
    """Pixels (T, H, W, 3) of a slow pan across one of scikit-image's photographs."""
    wide = np.asarray(_photograph(still).resize((width + frames, height), Image.Resampling.BICUBIC))
    return np.stack([wide[:, shift : shift + width] for shift in range(frames)])


@cache
def _photograph(name):
    return Image.fromarray(getattr(data, name)()).convert("RGB")
