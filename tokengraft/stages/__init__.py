"""The one pipeline: a plain function for each stage. Tasks cache them, and single commands call them directly."""
