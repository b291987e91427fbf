import numpy as np

from uvcg.harness import registry
from uvcg.harness.run.protection import ProtectorRun, protected_windows


def run_protector(name, clip, target=None, epsilon=15, seed=0, **parameters):
    """The protected pixels and their cost."""
    protector = registry.create("protector", name, parameters)
    run = ProtectorRun(protector, "clip", len(clip), lambda: clip, target, epsilon, seed)
    windows, costs = zip(*protected_windows(run, None), strict=True)
    return np.concatenate(windows), costs[-1]
