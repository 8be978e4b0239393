"""The architectures of transformers, each made from its own configuration, but tiny."""

import functools

SIZES = {
    "vocab_size": 96, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1,
    "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16, "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16, "num_local_experts": 2, "num_experts": 2, "d_ff": 32,
    "num_experts_per_tok": 2, "embedding_size": 32, "d_model": 32, "d_kv": 16, "ffn_dim": 32,
    "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 2, "num_decoder_layers": 1,
    "decoder_attention_heads": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "hidden_dim": 32,
    "word_embed_proj_dim": 32, "rotary_dim": 8, "image_size": 32, "patch_size": 16,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1,
}  # fmt: skip
STAGES = {"hidden_sizes": [8, 8], "depths": [1, 1]}
CONVOLUTIONS = {
    "conv_dim": (8,),
    "conv_stride": (4,),
    "conv_kernel": (8,),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
OWN = {
    "resnet": STAGES | {"embedding_size": 8},
    "convnext": STAGES | {"num_stages": 2, "patch_size": 4},
    "swin": {"embed_dim": 8, "depths": [1], "num_heads": [2], "patch_size": 4, "window_size": 4},
    "wav2vec2": CONVOLUTIONS,
    "hubert": CONVOLUTIONS,
    "whisper": {"num_mel_bins": 8, "max_source_positions": 8},
    "audio-spectrogram-transformer": {"max_length": 32, "num_mel_bins": 32},
    "gpt_neo": {"attention_types": [[["global"], 1]]},
    "falcon": {"head_dim": None},
}
KINDS = {
    "decoder": """llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 gpt2 gpt_neox gptj opt
        bloom falcon olmo2 starcoder2 stablelm granite cohere""",
    "mixture": "mixtral qwen2_moe qwen3_moe olmoe",
    "encoder": "bert roberta distilbert albert electra deberta-v2 modernbert mpnet",
    "translation": "t5 bart",
    "vision": "vit deit dinov2 swin resnet convnext clip_vision_model",
    "speech": "whisper wav2vec2 hubert audio-spectrogram-transformer",
}


def tiny(name, head="AutoModel"):
    import transformers

    kind = transformers.CONFIG_MAPPING[name]
    default = kind()
    sizes = {n: size for n, size in SIZES.items() if hasattr(default, n)} | OWN.get(name, {})
    spelled = {kind.attribute_map.get(n, n): size for n, size in sizes.items() if size is not None}
    settable = {n: s for n, s in spelled.items() if not isinstance(getattr(kind, n, 0), property)}
    return getattr(transformers, head).from_config(kind(**settable)).eval()


def tokens(rows=2):
    import torch

    ids = torch.randint(3, 96, (rows, 6))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def forward(kind, name):
    import torch

    model = tiny(name, "AutoModelForCausalLM" if kind in ("decoder", "mixture") else "AutoModel")
    given = {"pixel_values": torch.randn(1, 3, 32, 32)} if kind == "vision" else tokens()
    if kind == "speech":
        shape = {"whisper": (1, 8, 16), "audio-spectrogram-transformer": (1, 32, 32)}.get(name)
        given = {model.main_input_name: torch.randn(shape or (1, 128))}
    if model.config.is_encoder_decoder:
        given["decoder_input_ids"] = tokens(len(next(iter(given.values()))))["input_ids"]
    with torch.no_grad():
        return torch.compile(model)(**given)[0]


PROGRAMS = {
    name: functools.partial(forward, kind, name)
    for kind, names in KINDS.items()
    for name in names.split()
}
