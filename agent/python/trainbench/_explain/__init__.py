"""The extra steps that say why a PyTorch script takes its time."""
