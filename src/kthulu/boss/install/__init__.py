"""Gets a llama.cpp that suits the machine: downloads or compiles it, tests it, switches to it."""
