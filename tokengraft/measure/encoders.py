from tokengraft.vocab.encoders import Encoder
from tokengraft.vocab.load import encoder_in


def encoder_of(vocabulary: Encoder) -> Encoder:
    return vocabulary


__all__ = ["Encoder", "encoder_in", "encoder_of"]
