"""How tensors differ, and why. Each module is imported on its own, when needed.

The package is not called `compare`, because importing it would then hide the function `quantkit.compare`.
"""
