"""The adapter that the Wan family shares (Wan Team, arXiv 2503.20314)."""

from typing import Any, ClassVar

from PIL import Image
from pydantic import PositiveFloat
from torch import Tensor

from uvcg.editors.pipelines.pipeline_base import PipelineEditor, padded_images, round_up, trimmed
from uvcg.harness.models.vae import vae_strides
from uvcg.harness.models.wan import GROUP

# The negative prompt that Wan's own code uses when it is given none (Apache-2.0, the Wan Team).
_STANDARD_NEGATIVE = (
    "色调艳丽，过曝，静态，细节模糊不清，字幕，风格，作品，画作，画面，静止，整体发灰，"
    "最差质量，低质量，JPEG压缩残留，丑陋的，残缺的，多余的手指，画得不好的手部，"
    "画得不好的脸部，畸形的，毁容的，形态畸形的肢体，手指融合，静止不动的画面，"
    "杂乱的背景，三条腿，背景人很多，倒着走"
)


class WanEditor(PipelineEditor):
    """An editor on Wan's causal autoencoder, which takes clips of 4k + 1 frames.

    The last frame and the bottom and right edges are repeated to fill a clip, whose sides must be
    multiples of 16, or of 32 with Wan 2.2's autoencoder. The 14B models that need a second
    transformer or an image encoder are skipped.
    """

    required_classes: ClassVar[dict[str, str]] = {
        "transformer": "WanTransformer3DModel",
        "vae": "AutoencoderKLWan",
    }
    float32_vae = True
    swaps_networks = True
    latents_in: ClassVar[int] = 1
    """How many latents the transformer must take side by side, along its channels."""
    takes_wan_2_2_vae: ClassVar[bool] = True

    negative_prompt: str = _STANDARD_NEGATIVE
    shift: PositiveFloat = 5.0
    """The higher it is, the more of the steps are spent at high noise."""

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
        from diffusers import UniPCMultistepScheduler

        # Every call sets its own, so none depends on the one before.
        self.pipeline.scheduler = UniPCMultistepScheduler.from_config(
            self.pipeline.scheduler.config,
            prediction_type="flow_prediction",
            use_flow_sigmas=True,
            flow_shift=self.shift,
        )
        video = self.call(
            seed, like, prompt=text, negative_prompt=self.negative_prompt, **arguments
        )
        count, _, height, width = source.shape
        return trimmed(video, *self.output_shape(count, height, width))


def whole_length(count: int) -> int:
    """The next length of the form 4k + 1."""
    return 1 + round_up(count - 1, GROUP)
