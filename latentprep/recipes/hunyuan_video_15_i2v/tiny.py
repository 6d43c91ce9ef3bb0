"""The text-to-video stand-in of the same seed, and a small SigLIP."""

from pathlib import Path

from transformers import SiglipImageProcessorPil, SiglipVisionConfig, SiglipVisionModel

from latentprep.recipes.hunyuan_video_15 import tiny
from latentprep.recipes.stand_ins import save_pipeline, seeded


def write(folder: Path, seed: int) -> None:
    tiny.write(folder, seed)
    # As in the real one, the side is no multiple of the patch.
    config = SiglipVisionConfig(
        hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2, image_size=48, patch_size=14
    )
    processor = SiglipImageProcessorPil(size={"height": 48, "width": 48})
    with seeded(seed):
        parts = {"image_encoder": SiglipVisionModel(config), "feature_extractor": processor}
        save_pipeline(folder, "HunyuanVideo15ImageToVideoPipeline", parts)
