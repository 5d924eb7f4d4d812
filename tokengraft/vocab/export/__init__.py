"""Writing a vocabulary so that transformers and llama.cpp read it alike."""
