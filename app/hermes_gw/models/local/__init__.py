"""Provider `local`: a GGUF file, served by a llama.cpp process that the gateway supervises."""
