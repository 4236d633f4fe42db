"""Models inside a conversion, which run on batches of images before the plan: `--embed` and `batch_step=`."""
