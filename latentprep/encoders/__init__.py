"""The networks that turn text, frames or sound into tensors. `spec` is their contract, and `catalog` lists them."""
