"""Three programs that use onnxruntime through a library, and know nothing of graphkey."""

import sys
import zlib


def speak(model, config):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(model, config)
    without_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    chunks = voice.synthesize("The cache is warm.", without_noise)
    return zlib.crc32(b"".join(chunk.audio_int16_bytes for chunk in chunks))


def embed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    [vector] = TextEmbedding(name, specific_model_path=folder).embed(["The cache is warm."])
    return zlib.crc32(vector.tobytes())


def read():
    import cv2
    import numpy as np
    from rapidocr import RapidOCR

    image = np.full((80, 480, 3), 255, np.uint8)
    cv2.putText(image, "The cache is warm", (10, 50), cv2.FONT_HERSHEY_SIMPLEX, 1.3, (0, 0, 0), 2)
    return " ".join(RapidOCR(params={"Global.log_level": "error"})(image).txts)


def arguments_for(client):
    """Downloads what the client needs, so that the program itself stays off the network."""
    from huggingface_hub import hf_hub_download

    if client == "piper":
        voice = "en/en_US/john/medium/en_US-john-medium.onnx"
        return [
            client,
            *(hf_hub_download("rhasspy/piper-voices", voice + s) for s in ("", ".json")),
        ]
    if client == "fastembed":
        names = "onnx/model.onnx tokenizer.json tokenizer_config.json special_tokens_map.json"
        for name in [*names.split(), "config.json"]:
            path = hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
        return [client, path.removesuffix("config.json")]
    return [client]


if __name__ == "__main__":
    print({"piper": speak, "fastembed": embed, "rapidocr": read}[sys.argv[1]](*sys.argv[2:]))
