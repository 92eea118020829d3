"""Programs that run inside the sandbox, which gets them as source text.

They may import the standard library and each other, nothing else. A `main` takes one JSON value and returns one.
"""
