"""Distillation: the base, reading the same text in its own tokens, teaches the model with the new ones.

Only `stages`, `settings`, `config`, `alignment` and `sampling` can be imported without torch.
"""

VERSION = 12  # of the method. Raise it with any change to what is trained, or to what a training saves
