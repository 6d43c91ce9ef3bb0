"""FastVideo's parquet schema, which the video recipes share."""

from latentprep.schema.columns import METADATA_TYPES

# Its columns for text to video. A recipe's other outputs follow them.
T2V_TENSORS = ("vae_latent", "text_embedding")
T2V = ("id", *T2V_TENSORS, *(name for name in METADATA_TYPES if name != "id"))
FIRST_FRAME = "first_frame_latent"
# Some of its writers pad the text, and store this beside it. Such files are refused.
STORED_MASK = "text_attention_mask"
