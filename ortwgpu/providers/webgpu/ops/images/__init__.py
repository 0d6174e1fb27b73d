"""Convolution, pooling and resampling, all channels-last."""
