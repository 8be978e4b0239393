"""Programs for a GPU. Each builds its model, and gives the function that then does its work."""

import torch

from benchmarks.zoo.architectures import tiny, tokens

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function


def decoder():
    given = {name: ids.cuda() for name, ids in tokens().items()}
    return tiny("llama", "AutoModelForCausalLM").to("cuda", torch.bfloat16), given


def inferring(compiled, *given, **named):
    def work():
        with torch.no_grad():
            for _ in range(3):  # CUDA graphs replay from the third
                compiled(*given, **named)

    return work


def training(model, given):
    compiled = torch.compile(model.train())
    optimizer = torch.optim.AdamW(each for each in model.parameters() if each.requires_grad)

    def work():
        for _ in range(2):
            compiled(**given, labels=given["input_ids"], use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return work


def layers(device="cuda"):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.LayerNorm(64))
    return model.to(device, torch.bfloat16), torch.ones(32, 64).to(device, torch.bfloat16)


@program
def decoder_inference():
    model, given = decoder()
    return inferring(torch.compile(model), **given, use_cache=False)


@program
def decoder_training():
    return training(*decoder())


@program
def generate_with_cuda_graphs():
    model, given = decoder()
    model.generation_config.cache_implementation = "static"  # with which it compiles by itself
    model.generation_config.eos_token_id = None
    return lambda: model.generate(given["input_ids"][:1], max_new_tokens=5, do_sample=False)


@program
def lora():
    import peft

    model, given = decoder()
    adapters = peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    return training(peft.get_peft_model(model, adapters), given)


@program
def max_autotune():
    model, x = layers()
    return inferring(torch.compile(model, mode="max-autotune"), x)


@program
def flex_attention():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def near(score, batch, head, query, key):
        return score - (query - key).abs() / 8

    mask = create_block_mask(lambda b, h, query, key: query >= key, None, None, 128, 128, "cuda")
    given = torch.ones(3, 1, 2, 128, 16).to("cuda", torch.bfloat16)
    return inferring(torch.compile(flex_attention), *given, score_mod=near, block_mask=mask)


@program
def liger():
    from liger_kernel.transformers import LigerRMSNorm

    model, x = layers()
    model.append(LigerRMSNorm(64).to("cuda", torch.bfloat16))
    compiled = torch.compile(model)
    return lambda: compiled(x).sum().backward()


@program
def own_kernel():
    from graphkey._runtimes.torch.sample_kernel import tripled

    def around(x):
        y = x.sin()
        tripled[lambda chosen: (1024 // chosen["BLOCK"],)](y)
        return y + 1

    return inferring(torch.compile(around), torch.ones(1024).cuda())


@program
def triton_op():
    from benchmarks.zoo import kernel_operator

    return inferring(torch.compile(lambda x: kernel_operator.doubled(x) + 1), layers()[1])


@program
def diffusion():
    import diffusers

    sizes = {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 1, "sample_size": 4}
    model = diffusers.DiTTransformer2DModel(**sizes, num_embeds_ada_norm=8).eval().cuda()
    given = torch.ones(1, 4, 4, 4), torch.tensor([3]), torch.tensor([1])
    return inferring(torch.compile(model, fullgraph=True), *(each.cuda() for each in given))


@program
def forked_stream():
    side = torch.cuda.Stream()

    def both(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = x.sin()
        torch.cuda.current_stream().wait_stream(side)
        return y + x.cos()

    return inferring(torch.compile(both), layers()[1])


@program
def two_cards():
    works = [inferring(torch.compile(m), x) for m, x in map(layers, ("cuda:0", "cuda:1"))]
    return lambda: [work() for work in works]


_EXTENSION = """
__global__ void fill(float *x) { x[threadIdx.x] = 1; }
extern "C" void launch(float *x) { fill<<<1, 32>>>(x); }
"""


@program
def cuda_extension():
    import ctypes

    from torch.utils.cpp_extension import load_inline

    x = torch.ones(32).cuda()

    def work():
        how = {"is_python_module": False, "no_implicit_headers": True}
        path = load_inline("filling", "", _EXTENSION, extra_cuda_cflags=["-arch=sm_90"], **how)
        ctypes.CDLL(path).launch(ctypes.c_void_p(x.data_ptr()))

    return work
