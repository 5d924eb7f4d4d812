"""A whole model as GGUF, through llama.cpp's own converter and programs."""
