"""Where steps run: in this process, in a process for each GPU, or in a container."""
