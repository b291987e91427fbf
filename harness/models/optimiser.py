"""The optimiser that trains the networks which ship with the package."""

from typing import Any

import torch
from torch import Tensor, nn

_MATRIX_RATE = 0.02
_DECAY = 0.03
_AVERAGING = 0.03


class Optimiser:
    """Adam for a network's small layers, and Muon for its large ones.

    Muon steps along the orthogonal matrix nearest to the momentum, and needs fewer batches.
    PyTorch's own takes no convolutions.
    """

    def __init__(self, network: nn.Module, adam_rate: float) -> None:
        self._network, self._adam_rate = network, adam_rate
        self.average = {name: each.clone() for name, each in network.state_dict().items()}
        """A running mean of the weights, which is less noisy than the latest ones."""
        self._matrices = {
            name: each
            for name, each in network.named_parameters()
            if each.ndim > 1 and min(each.flatten(1).shape) > 8
        }
        self._momenta = {name: torch.zeros_like(each) for name, each in self._matrices.items()}
        rest = [each for name, each in network.named_parameters() if name not in self._matrices]
        self._adam = torch.optim.Adam(rest, betas=(0.9, 0.98))

    def descend(self, loss: Tensor, rate: float) -> None:
        """Take one step, at the share `rate` of the full learning rate."""
        self._network.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self._network.parameters(), 0.01, error_if_nonfinite=True)
        self._adam.param_groups[0]["lr"] = rate * self._adam_rate
        self._adam.step()
        with torch.no_grad():
            for name, matrix in self._matrices.items():
                if matrix.grad is None:  # A layer that this loss did not use.
                    continue
                ahead = self._momenta[name].lerp_(matrix.grad, 0.1).lerp(matrix.grad, 0.1)
                step = _orthogonalise(ahead.flatten(1)).view_as(matrix) + _DECAY * matrix
                matrix.sub_(rate * _MATRIX_RATE * step)
            for name, each in self._network.state_dict().items():
                self.average[name].lerp_(each, _AVERAGING)

    def state_dict(self) -> dict[str, Any]:
        """All that `load_state_dict` needs to carry on, the network's weights included."""
        return {
            "network": self._network.state_dict(),
            "adam": self._adam.state_dict(),
            "momenta": self._momenta,
            "average": self.average,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Carry on from a saved state."""
        self._network.load_state_dict(saved["network"])
        self._adam.load_state_dict(saved["adam"])
        self._momenta, self.average = saved["momenta"], saved["average"]


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Bring every singular value near to 1, by Muon's five Newton-Schulz iterations."""
    if len(matrix) > len(matrix.T):
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
