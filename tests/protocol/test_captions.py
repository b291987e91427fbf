import shutil

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from support.clips import pan
from uvcg.harness.suite import footage
from uvcg.harness.suite.footage import caption
from uvcg.harness.util.errors import InputError


@pytest.fixture(scope="module")
def blip(tmp_path_factory):
    """The folder, network and processor of a random BLIP-2, saved in shards like the real one."""
    import transformers

    special = ["<pad>", "</s>"]
    vocabulary = {token: index for index, token in enumerate([*special, *"abcdefghijklmnopĠĊ"])}
    tokenizer = transformers.GPT2Tokenizer(
        vocabulary, [], pad_token="<pad>", bos_token="</s>", eos_token="</s>", unk_token="</s>"
    )
    images = transformers.BlipImageProcessor(size={"height": 16, "width": 16})
    processor = transformers.Blip2Processor(images, tokenizer, num_query_tokens=2)
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = {**small, "intermediate_size": 16, "initializer_range": 0.5}
    config = transformers.Blip2Config(
        vision_config={**vision, "image_size": 16, "patch_size": 8},
        qformer_config={**vision, "vocab_size": 8},
        text_config={**small, "model_type": "opt", "ffn_dim": 16, "vocab_size": len(tokenizer)}
        | {"init_std": 0.5, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1},
        num_query_tokens=2,
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        initializer_range=0.5,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = transformers.Blip2ForConditionalGeneration(config).eval()
        torch.nn.init.normal_(network.language_projection.weight)
    folder = tmp_path_factory.mktemp("blip")
    network.save_pretrained(folder, max_shard_size="100KB")
    processor.save_pretrained(folder)
    return folder, network, processor


@pytest.mark.filterwarnings("error")
def test_the_caption_is_blips_for_the_middle_frame(blip, capfd):
    folder, network, processor = blip
    pixels = pan("coffee", 3)
    pixels[1] = pan("astronaut", 1)[0]

    def direct(frame):
        inputs = processor(images=Image.fromarray(frame), return_tensors="pt")
        tokens = network.generate(**inputs, max_new_tokens=30)
        return " ".join(processor.decode(tokens[0], skip_special_tokens=True).split())

    first, middle = direct(pixels[0]), direct(pixels[1])
    capfd.readouterr()
    assert caption(str(folder), pixels) == middle != first
    assert capfd.readouterr() == ("", "")


def test_a_gpu_that_is_too_small_gets_a_remedy(blip, monkeypatch):
    def exhaust(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(footage, "_load_captioner", exhaust)
    with pytest.raises(InputError, match="does not fit on the GPU"):
        caption(str(blip[0]), pan())


def test_a_caption_is_made_once_for_each_clip(blip, monkeypatch):
    answers = iter(["first", "second"])
    monkeypatch.setattr(footage, "_describe", lambda *_: next(answers))
    stills = ("astronaut", "coffee", "astronaut")
    assert [caption(str(blip[0]), pan(still)) for still in stills] == ["first", "second", "first"]


@pytest.mark.parametrize("lost", ["shard", "tensor"])
def test_incomplete_weights_are_refused(blip, tmp_path, lost):
    folder = shutil.copytree(blip[0], tmp_path / "blip")
    shard, *others = sorted(folder.glob("*.safetensors"), key=lambda file: -len(load_file(file)))
    assert others
    if lost == "shard":
        shard.unlink()
    else:
        save_file({key: value.clone() for key, value in list(load_file(shard).items())[1:]}, shard)
    with pytest.raises(InputError, match="download it again"):
        caption(str(folder), pan())
