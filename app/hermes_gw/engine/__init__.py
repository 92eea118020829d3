"""One turn: the prompt, compression, and the loop of model and tools."""
