"""Batches for PyTorch and tf.data. The modules at this level serve both and import neither."""
