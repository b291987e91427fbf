"""Image-to-video generation with Wan 2.2."""

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from uvcg.editors.pipelines.wan_base import WanEditor, whole_length
from uvcg.harness.util.errors import IncompatibleError
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt


class WanAnimateFrame(WanEditor):
    """Wan 2.2: takes one frame of the clip, and makes a new video that starts from it.

    Its scores compare the video made from the protected frame with the one made from the clean
    frame. Its makers accept only 1280×704.
    """

    version = 2
    licence = "Apache-2.0"
    download_bytes = 34 * 10**9
    billions = 5.7, 5.0, 0.7
    pipeline_class = "WanImageToVideoPipeline"

    model: ModelName = "Wan-AI/Wan2.2-TI2V-5B-Diffusers"
    frame: NonNegativeInt = 0
    """Which frame of the clip is animated, counting from 0."""
    length: PositiveInt = 121
    """The frames of the new video."""

    def check(self) -> None:
        super().check()
        if not self.config("model_index.json").get("expand_timesteps"):
            raise self.unsuitable("was not trained to start from an image")

    def output_shape(self, count: int, height: int, width: int) -> tuple[int, int, int]:
        return self.length, height, width

    def edit(self, prepared: Tensor, prompt: Prompt, seed: int) -> Tensor:
        if self.frame >= len(prepared):
            raise IncompatibleError(f"the clip ends before frame {self.frame}: lower `frame`")
        (image,) = self.images(prepared[self.frame, None])
        length = whole_length(self.length)
        return self.generate(prepared, image, prompt.text, seed, image=image, num_frames=length)
