"""Programs that do more than one call of a model, each as its library's manual writes it."""

import os
import tempfile

from benchmarks.zoo.architectures import tiny, tokens

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function


@program
def generate_with_a_static_cache():
    import torch

    model = tiny("llama", "AutoModelForCausalLM")
    model.generation_config.cache_implementation = "static"
    model.forward = torch.compile(model.forward, fullgraph=True)
    return model.generate(**tokens(1), max_new_tokens=4, min_new_tokens=4, do_sample=False)


@program
def regional_compile():
    import torch
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    model = transformers.LlamaModel(
        transformers.LlamaConfig(vocab_size=96, num_hidden_layers=3, **sizes)
    )
    for layer in model.eval().layers:
        layer.compile()
    with torch.no_grad():
        return model(**tokens(), use_cache=False)[0]


@program
def gradients_on_and_no_backward():
    import torch

    return torch.compile(tiny("bert"))(**tokens())[0]


@program
def trainer_with_lora_and_bf16():
    import peft
    import transformers

    lora = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = peft.get_peft_model(tiny("llama", "AutoModelForCausalLM"), lora)
    rows = [{"input_ids": ids, "labels": ids} for ids in tokens(4)["input_ids"]]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, per_device_train_batch_size=2, max_steps=2, bf16=True, use_cpu=True,
            torch_compile=True, report_to=[], save_strategy="no", disable_tqdm=True,
        )  # fmt: skip
        return transformers.Trainer(model, arguments, train_dataset=rows).train().training_loss


@program
def checkpointed_training():
    import torch

    model, given = tiny("llama", "AutoModelForCausalLM").train(), tokens()
    model.gradient_checkpointing_enable()
    torch.compile(model)(**given, labels=given["input_ids"], use_cache=False).loss.backward()
    return model.lm_head.weight.grad


@program
def compiled_optimizer():
    import torch

    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.AdamW(model.parameters())

    @torch.compile(fullgraph=False)
    def step():
        optimizer.step()

    for _ in range(2):
        model(torch.ones(2, 4)).sum().backward()
        step()
    return model.weight


@program
def tensor_subclass():
    import torch

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), named=None):
            return super().__torch_function__(function, types, arguments, named)

    globals()["Logged"], Logged.__qualname__ = Logged, "Logged"
    return torch.compile(lambda x: (x * x).tanh())(torch.randn(4, 4).as_subclass(Logged))


@program
def lightning():
    import lightning
    import torch

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, at):
            return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    rows = torch.utils.data.TensorDataset(torch.randn(4, 4), torch.randn(4, 1))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    model = torch.compile(Regression())
    lightning.Trainer(max_epochs=1, **quiet).fit(model, torch.utils.data.DataLoader(rows, 2))
    return model.layer.weight


@program
def sentence_transformers():
    import sentence_transformers
    import tokenizers
    import transformers

    words = {word: at for at, word in enumerate("[PAD] a cat sat down".split())}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "[PAD]"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    with tempfile.TemporaryDirectory() as folder:
        tiny("bert").save_pretrained(folder)
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=splitter, pad_token="[PAD]"
        ).save_pretrained(folder)
        model = sentence_transformers.SentenceTransformer(folder, device="cpu")
    model.compile(dynamic=True)
    return model.encode(["a cat sat", "a cat sat down", "cat"], convert_to_tensor=True)


@program
def diffusers_unet():
    import diffusers
    import torch

    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)}
    model = diffusers.UNet2DModel(
        8, block_out_channels=(8,), layers_per_block=1, norm_num_groups=2, **blocks
    )
    with torch.no_grad():
        return torch.compile(model.eval(), fullgraph=True)(torch.randn(1, 3, 8, 8), 3).sample


@program
def diffusers_transformer():
    import diffusers
    import torch

    sizes = {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 1, "sample_size": 4}
    model = diffusers.DiTTransformer2DModel(**sizes, num_embeds_ada_norm=8).eval()
    with torch.no_grad():
        given = torch.randn(1, 4, 4, 4), torch.tensor([3]), torch.tensor([1])
        return torch.compile(model, fullgraph=True)(*given).sample


def _timm(name):
    import timm
    import torch

    with torch.no_grad():
        model = timm.create_model(name).eval()
        return torch.compile(model)(torch.randn(1, *model.default_cfg["input_size"]))


PROGRAMS |= {"timm_vit": lambda: _timm("test_vit"), "timm_resnet": lambda: _timm("test_resnet")}


@program
def torchrun_with_ddp():
    import torch

    torch.distributed.init_process_group("gloo")

    class Model(torch.nn.Sequential):
        def forward(self, x):
            return self[2](self[1](self[0](x)))

    layers = Model(*(torch.nn.Linear(512, 512) for _ in range(3)))
    model = torch.compile(torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=1))
    model(torch.full((2, 512), float(os.environ["RANK"]))).sum().backward()
    torch.distributed.barrier()  # gloo can hang if it is freed just after a reduction
    torch.distributed.destroy_process_group()
    return layers[0].weight.grad
