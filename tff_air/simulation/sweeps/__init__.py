"""Many runs over a grid of settings: one table, and medians with quantile bands.

Nothing here imports TensorFlow. The runs do, in processes of their own.
"""
