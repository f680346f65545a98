"""All that imports TensorFlow: networks, training, export and the local model server."""

import os

# Read once, when TensorFlow loads. The networks are small, so neither oneDNN nor a GPU pays for its set-up.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")
os.environ["KERAS_BACKEND"] = "tensorflow"
