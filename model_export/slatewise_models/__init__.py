"""All that imports TensorFlow: networks, training, export and the local model server."""

import os

# Read as TensorFlow loads. oneDNN and CUDA each print at start, and gain little on networks this small.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")
os.environ["KERAS_BACKEND"] = "tensorflow"
