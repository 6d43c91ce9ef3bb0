"""Building blocks that several encoders share. All of them need PyTorch."""
