"""The adapter that the Wan family shares (Wan Team, arXiv 2503.20314)."""

from typing import Any, ClassVar

from PIL import Image
from torch import Tensor

from uvcg.editors.pipelines.pipeline_base import PipelineEditor, padded_images, round_up, trimmed
from uvcg.harness.models.vae import vae_strides
from uvcg.harness.models.wan import GROUP


class WanEditor(PipelineEditor):
    """An editor on Wan's causal autoencoder, which takes clips of 4k + 1 frames."""

    required_classes: ClassVar[dict[str, str]] = {
        "transformer": "WanTransformer3DModel",
        "vae": "AutoencoderKLWan",
    }
    float32_vae = True
    latents_in: ClassVar[int] = 1
    """How many latents the transformer must take side by side, along its channels."""
    takes_wan_2_2_vae: ClassVar[bool] = True

    negative_prompt: str = ""

    def check(self) -> None:
        super().check()
        found = self.config("transformer/config.json")["in_channels"]
        wanted = self.latents_in * self.config("vae/config.json")["z_dim"]
        if found != wanted:
            raise self.unsuitable(f"has a transformer that takes {found} channels, not {wanted}")
        if vae_strides(self.model).spatial != 8 and not self.takes_wan_2_2_vae:
            raise self.unsuitable(f"has Wan 2.2's VAE, on which {self.pipeline_class} fails")

    def images(self, frames: Tensor) -> list[Image.Image]:
        """The frames, padded to whole latent frames and to whole patches of latents."""
        count, _, height, width = frames.shape
        patch = self.config("transformer/config.json")["patch_size"][-1]
        side = vae_strides(self.model).spatial * patch
        return padded_images(
            frames, whole_length(count), round_up(height, side), round_up(width, side)
        )

    def generate(
        self, source: Tensor, like: Image.Image, text: str, seed: int, **arguments: Any
    ) -> Tensor:
        """Call the pipeline, and trim its video to the shape that this editor gives `source`."""
        video = self.call(
            seed, like, prompt=text, negative_prompt=self.negative_prompt, **arguments
        )
        count, _, height, width = source.shape
        return trimmed(video, *self.output_shape(count, height, width))


def whole_length(count: int) -> int:
    """The next length of the form 4k + 1."""
    return 1 + round_up(count - 1, GROUP)
