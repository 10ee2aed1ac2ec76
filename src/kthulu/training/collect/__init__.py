"""Sessions and practice, turned into examples to train on. It needs no extra."""
