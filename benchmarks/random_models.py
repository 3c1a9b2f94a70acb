"""Each family's real architecture with random weights, made without a download: tiny for tests, or full size."""

import functools
from typing import Any

import torch
import transformers
from colpali_engine import models
from tokenizers import Tokenizer, decoders, pre_tokenizers, trainers
from tokenizers.models import BPE

from colpali_rag.encoders.families import FAMILIES

WORDS = "Describe the image. User: Assistant: user Query: what was the total revenue by region in each quarter"
_TILE_TOKENS = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
_TOKENS = [
    *("<pad>", "<bos>", "<eos>", "<image>", "<|im_start|>", "<|im_end|>", "<|endoftext|>", "<|begin_of_text|>"),
    *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>", "<start_of_image>", "<end_of_image>"),
    *("<end_of_utterance>", "<fake_token_around_image>", "<global-img>", *_TILE_TOKENS),
]
_ID = {token: at for at, token in enumerate(_TOKENS)}
_CHAT = (
    "<bos>{% for part in messages[0].content %}{{ '<start_of_image>' if part.type == 'image' else part.text }}"
    "{% endfor %}<eos>"
)
_MARKERS = {"mask": "<mask>", "document": "<doc>", "image": "<img>", "query": "<query>", "row": "<row>"}
_NEOMME_CHAT = (
    "{% if task == 'query' %}<query>{{ messages[0].content }}{{ '<mask>' * 10 }}{% else %}<doc><img>{% endif %}"
)


def _layers(hidden: int, inner: int, layers: int, heads: int, **more: Any) -> dict[str, Any]:
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers}
    return {**sizes, "num_attention_heads": heads, **more}


def _text(*sizes: int, shared_heads: int = 1, vocab: int = 2048, **more: Any) -> dict[str, Any]:
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return _layers(*sizes, num_key_value_heads=shared_heads, vocab_size=vocab, **special, **more)


def _rope(*sections: int, **more: Any) -> dict[str, Any]:
    return {"rope_type": "default", "rope_theta": 1e6, "mrope_section": list(sections), **more}


def _tiny(model_type: str) -> tuple[dict[str, Any], dict[str, Any]]:
    text = functools.partial(_text, 32, 64, 2, 2)
    siglip = functools.partial(_layers, 32, 64, 2, 2, image_size=128, patch_size=16)
    qwen = {"depth": 2, "hidden_size": 32, "num_heads": 2, "intermediate_size": 64, "out_hidden_size": 32}
    qwen3 = {**qwen, "num_position_embeddings": 64}
    linear = {f"linear_{part}": 16 for part in ("key_head_dim", "value_head_dim")}
    linear |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
    hybrid = ["linear_attention", "full_attention"]
    return {
        "paligemma": (text(model_type="gemma", head_dim=16), siglip(vision_use_head=False)),
        "gemma3": (text(head_dim=16), siglip(vision_use_head=False)),
        "idefics3": (text(model_type="llama"), siglip()),
        "modernvbert": (text(cls_token_id=1, sep_token_id=2), siglip()),
        "qwen2_vl": (
            text(rope_parameters=_rope(2, 3, 3)),
            {"depth": 2, "embed_dim": 32, "hidden_size": 32, "num_heads": 2},
        ),
        "qwen2_5_vl": (text(rope_parameters=_rope(2, 3, 3)), {**qwen, "fullatt_block_indexes": [1]}),
        "qwen3_vl": (text(head_dim=16, rope_parameters=_rope(4, 2, 2)), {**qwen3, "deepstack_visual_indexes": [0]}),
        "qwen3_5": (
            text(head_dim=32, rope_parameters=_rope(2, 1, 1, partial_rotary_factor=0.25), layer_types=hybrid, **linear),
            qwen3,
        ),
    }[model_type]


FULL_SIZE = {
    "idefics3": (
        _text(576, 1536, 30, 9, shared_heads=3, vocab=49280, model_type="llama", max_position_embeddings=8192),
        _layers(768, 3072, 12, 12, image_size=512, patch_size=16),
    ),
    "paligemma": (
        _text(2048, 16384, 18, 8, vocab=257216, model_type="gemma"),
        _layers(1152, 4304, 27, 16, image_size=448, patch_size=14, vision_use_head=False),
    ),
    "qwen2_5_vl": (
        _text(2048, 11008, 36, 16, shared_heads=2, vocab=151936, rope_parameters=_rope(16, 24, 24)),
        {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16, "out_hidden_size": 2048},
    ),
}


def _tokenizer(**named: str) -> Any:
    core = Tokenizer(BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    special = list(dict.fromkeys([*_TOKENS, *named.values()]))
    trainer = trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator([WORDS], trainer)
    return transformers.TokenizersBackend(
        tokenizer_object=core, pad_token="<pad>", bos_token="<bos>", eos_token="<eos>", extra_special_tokens=named
    )


def _parts(model_type: str, vision: dict[str, Any], text: dict[str, Any], full: bool) -> tuple[Any, Any]:
    """Arguments for the config and for the processor."""
    half = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    if model_type.startswith("qwen"):
        patch = 16 if model_type.startswith("qwen3") else 14
        budget = {"shortest_edge": 3136, "longest_edge": 602_112 if full else 60_000}
        names = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
        config = {f"{name}_token_id": _ID[f"<|{token}|>"] for name, token in names.items()}
        videos = transformers.Qwen3VLVideoProcessor if patch == 16 else transformers.Qwen2VLVideoProcessor
        return config, {
            "image_processor": transformers.Qwen2VLImageProcessor(size=budget, patch_size=patch),
            "tokenizer": _tokenizer(),
            "video_processor": videos(),
        }
    side = vision["image_size"]
    image = _ID["<image>"]
    patches = (side // vision["patch_size"]) ** 2
    square = {"size": {"height": side, "width": side}, **half}
    if model_type == "paligemma":
        images = transformers.SiglipImageProcessor(**square)
        images.image_seq_length = patches
        config = {"image_token_index": image, "projection_dim": text["hidden_size"]}
        return config, {"image_processor": images, "tokenizer": _tokenizer()}
    if model_type == "gemma3":
        named = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image>"}
        tokenizer = _tokenizer(**named)
        tokenizer.chat_template = _CHAT
        config = {f"{name}_index": _ID[token] for name, token in named.items()} | {"mm_tokens_per_image": 16}
        images = transformers.Gemma3ImageProcessor(**square)
        return config, {"image_processor": images, "tokenizer": tokenizer, "image_seq_length": 16}
    images = transformers.Idefics3ImageProcessor(
        size={"longest_edge": side * (4 if full else 2)}, max_image_size={"longest_edge": side}, **half
    )
    shuffle = {"scale_factor": 4, "pad_token_id": 0} if model_type == "idefics3" else {"pixel_shuffle_factor": 4}
    processor = {"image_processor": images, "tokenizer": _tokenizer(), "image_seq_len": patches // 16}
    return {"image_token_id": image, **shuffle}, processor


class NeoMMEProcessor(transformers.NeoMMEProcessor):
    """The calls of NeoMME's documentation, under the names that colpali-engine's processors have."""

    def process_queries(self, texts: list[str]) -> Any:
        return self._process(texts, "query")

    def process_images(self, images: list[Any]) -> Any:
        return self._process([[{"type": "image", "image": image}] for image in images], "document")

    def _process(self, contents: list[Any], task: Any) -> Any:
        chats: Any = [[{"role": "user", "content": content}] for content in contents]
        options = {"padding": "longest", "return_tensors": "pt"}
        return self.apply_chat_template(chats, task=task, tokenize=True, return_dict=True, processor_kwargs=options)


def _neomme(full: bool, dtype: Any) -> tuple[Any, Any]:
    tokenizer = _tokenizer(**{f"{name}_token": token for name, token in _MARKERS.items() if name != "mask"})
    tokenizer.add_special_tokens({"mask_token": _MARKERS["mask"]})
    settings = {"document_token_id": tokenizer.document_token_id, "image_token_id": tokenizer.image_token_id}
    if not full:  # The defaults are the 260M's. These windows are shorter than a test's pages and queries.
        windows = {0: {"sliding_window": 6}, 1: {"sliding_window": 40}, 2: {"sliding_window": None}}
        settings |= _layers(32, 64, 3, 4, num_key_value_heads=2, head_dim=16, vocab_size=2048, embedding_rank=16)
        settings |= {"per_layer_config": windows}
    model = transformers.NeoMMEForRetrieval._from_config(transformers.NeoMMEConfig(**settings), dtype=dtype)
    for parameter in model.parameters():
        if not parameter.any():  # The stock zeros would silence every layer.
            torch.nn.init.normal_(parameter, std=0.02 if full else 0.2)
    model.register_forward_hook(lambda _, __, output: output.embeddings)
    images = transformers.NeoMMEImageProcessor(max_side=2048 if full else 600)
    return model.eval(), NeoMMEProcessor(images, tokenizer, chat_template=_NEOMME_CHAT)


def build(model_type: str, full: bool = False, device: str = "cpu", dtype: Any = torch.float32) -> tuple[Any, Any]:
    """The stock model, which returns its token vectors, and its processor."""
    torch.manual_seed(0)
    if model_type == "neomme":
        with torch.device(device):
            return _neomme(full, dtype)
    family = FAMILIES[model_type]
    text, vision = FULL_SIZE[model_type] if full else _tiny(model_type)
    settings, parts = _parts(model_type, vision, text, full)
    config = transformers.AutoConfig.for_model(model_type, text_config={**text}, vision_config={**vision}, **settings)
    with torch.device(device):
        model = getattr(models, family.model_class)._from_config(config, dtype=dtype)
    return model.eval(), getattr(models, family.processor_class)(**parts)
