"""What the causal video VAEs share: HunyuanVideo's, Wan's and LTX-2's. Start with `streaming`."""
