"""What diffusers' whole pipelines make of a sample, with every model loaded by its library's own class."""

import diffusers
import torch
import transformers
from PIL import Image
from transformers.audio_utils import mel_filter_bank


def open_pipeline(name, checkpoint, **absent):
    """Loads what model_index.json names. A tiny checkpoint has no transformer and no scheduler."""
    return getattr(diffusers, name).from_pretrained(checkpoint, transformer=None, scheduler=None, **absent)


def pixels_of(frames):
    return torch.from_numpy(frames).permute(3, 0, 1, 2)[None] / 127.5 - 1


def standardised(latent, vae):
    mean, std = (torch.tensor(each).view(-1, 1, 1, 1) for each in (vae.config.latents_mean, vae.config.latents_std))
    return (latent - mean) / std


class Wan:
    """Calling each class here gives a sample's stored tensors, and those that differ when they are normalised."""

    def __init__(self, checkpoint, condition=False):
        has_clip = (checkpoint / "image_encoder").exists()
        absent = {} if has_clip else {"image_encoder": None, "image_processor": None}
        self.pipeline, self.condition = open_pipeline("WanImageToVideoPipeline", checkpoint, **absent), condition

    def __call__(self, frames, caption, sound):
        pipeline, image = self.pipeline, Image.fromarray(frames[0])
        text, _ = pipeline.encode_prompt(caption, do_classifier_free_guidance=False, max_sequence_length=512)
        latent = pipeline.vae.encode(pixels_of(frames)).latent_dist.mode()[0]
        stored = {"vae_latent": latent, "text_embedding": text[text.any(dim=2)]}
        if self.condition:
            size = {"height": image.height, "width": image.width}
            given = pipeline.video_processor.preprocess(image, **size)
            _, condition = pipeline.prepare_latents(given, 1, **size, num_frames=len(frames), dtype=torch.float32)
            stored["first_frame_latent"] = condition[0, 4:]
        if pipeline.image_encoder:
            stored["clip_feature"] = pipeline.encode_image(image)[0]
        return stored, {"vae_latent": standardised(latent, pipeline.vae)}


class QwenImage:
    def __init__(self, checkpoint):
        self.pipeline = open_pipeline("QwenImageImg2ImgPipeline", checkpoint)

    def __call__(self, frames, caption, sound):
        vae, (text, _) = self.pipeline.vae, self.pipeline.encode_prompt(caption)
        latent = vae.encode(pixels_of(frames)).latent_dist.mode()[0]
        return {"vae_latent": latent, "text_embedding": text[0]}, {"vae_latent": standardised(latent, vae)}


class ZImage:
    def __init__(self, checkpoint):
        self.pipeline = open_pipeline("ZImagePipeline", checkpoint)

    def __call__(self, frames, caption, sound):
        vae, (text, _) = self.pipeline.vae, self.pipeline.encode_prompt(caption, do_classifier_free_guidance=False)
        latent = vae.encode(pixels_of(frames)[:, :, 0]).latent_dist.mode()[0, :, None]
        scaled = (latent - vae.config.shift_factor) * vae.config.scaling_factor
        return {"vae_latent": latent, "text_embedding": text[0]}, {"vae_latent": scaled}


def log_mel(sound):
    """Lightricks' spectrogram, from PyTorch's transform and transformers' filters: [channels, steps, 64]."""
    window = torch.hann_window(1024, dtype=torch.float64)
    spectrum = torch.stft(torch.from_numpy(sound).double(), 1024, 160, window=window, return_complex=True)
    filters = mel_filter_bank(513, 64, 0, 8000, 16_000, norm="slaney", mel_scale="slaney")
    return (spectrum.abs().transpose(1, 2) @ torch.from_numpy(filters)).clamp(min=1e-5).log().float()


class Ltx:
    def __init__(self, checkpoint):
        self.pipeline = open_pipeline("LTX2Pipeline", checkpoint, vocoder=None)
        assert isinstance(self.pipeline.text_encoder, transformers.Gemma3ForConditionalGeneration)

    def text(self, caption):
        """Gives what each connector is given for the real tokens, and the connectors' own results."""
        connectors, given = self.pipeline.connectors, []
        states, mask, *_ = self.pipeline.encode_prompt(caption, do_classifier_free_guidance=False)
        with (
            connectors.video_connector.register_forward_pre_hook(lambda _, arguments: given.append(arguments[0])),
            connectors.audio_connector.register_forward_pre_hook(lambda _, arguments: given.append(arguments[0])),
        ):
            *results, _ = connectors(states, mask)
        return [each[mask.bool()] for each in given], results

    def __call__(self, frames, caption, sound):
        pipeline, vae, audio_vae = self.pipeline, self.pipeline.vae, self.pipeline.audio_vae
        (video_text, audio_text), _ = self.text(caption)
        video = vae.encode(pixels_of(frames)).latent_dist.mode()
        audio = audio_vae.encode(log_mel(sound)[None]).latent_dist.mode()
        packed = pipeline._pack_audio_latents(audio)
        packed = pipeline._normalize_audio_latents(packed, audio_vae.latents_mean, audio_vae.latents_std)
        stored = {"vae_latent": video[0], "audio_latent": audio[0]}
        return stored | {"video_text_embedding": video_text, "audio_text_embedding": audio_text}, {
            "vae_latent": pipeline._normalize_latents(video, vae.latents_mean, vae.latents_std)[0],
            "audio_latent": pipeline._unpack_audio_latents(packed, *audio.shape[2:])[0],
        }
