"""Finds a bug's place by running the code, has the model write fixes, and picks one by running it.

`solve.solve` is the whole search, and `suspects.locate` its first stage alone. Everything runs in a
copy of the project, through `Trials`.
"""
