"""The terms that methods declare and records keep."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue

Direction = Literal["higher", "lower"]
Scope = Literal["pair", "latent", "clip", "edit"]

ProtectorRole = Literal["defence", "reference", "unprotected", "noise", "pattern"]
"""What a protector is for.

- defence: an entry to be ranked.
- reference: the defence that the others are compared against, unless a user names another.
- unprotected, noise: controls, which show what doing nothing or adding aimless noise achieves.
- pattern: a control made with no model. A defence must beat the best of them.
"""
CONTROL_ROLES = ("unprotected", "noise", "pattern")

CountermeasureRole = Literal["lossless", "upload"]
"""The countermeasure that changes nothing, and the one that stands for posting a clip."""

MetricRole = Literal["scene", "erasure", "prompt", "perceptual", "fidelity", "aim"]
"""What reports use a metric for, beyond giving it a column.

- scene: it ranks the edits that have no prompt.
- erasure: a measure of latents, which ranks only the cells that lack the scene's.
- prompt: its drop ranks the cells that have one.
- perceptual, fidelity: the two measures of visibility, by deep features and by pixel error.
- aim: it measures the approach to a target. That favours methods with one, so it never ranks.
"""


class Stored(BaseModel):
    """The base of what is saved as JSON: it is immutable, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")


class Prompt(Stored):
    """The edit that an editor is asked to make."""

    text: str
    """A description of the edited video."""
    instruction: str | None = None
    """The same edit as an order, for editors that take one."""
    kind: str | None = None
    """Such as object, background or style."""
    settings: dict[str, dict[str, JsonValue]] = {}
    """Parameters that this prompt changes, by editor name."""


class ModelInfo(Stored):
    """The weights that a method used, as a record identifies them."""

    name: str
    """The alias or id as given, or a local folder's last component."""
    source: str
    """A hub id, a URL or "local"."""
    revision: str
