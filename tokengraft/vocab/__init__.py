"""Base tokenizers: their files, their scripts and one interface over their kinds."""
