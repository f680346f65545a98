"""Starts `serve-models` from the variables and flags that the tensorflow/serving image takes."""

import argparse
import os
import re
import sys
from pathlib import Path

flags = argparse.ArgumentParser()
flags.add_argument("--port", default="8500")
flags.add_argument("--model_name", default=os.environ["MODEL_NAME"])
flags.add_argument("--model_base_path", default="{MODEL_BASE_PATH}/{MODEL_NAME}".format_map(os.environ))
flags.add_argument("--model_config_file", type=Path)
flags.add_argument("--grpc_channel_arguments")
given = flags.parse_args()

model = {"name": given.model_name, "base_path": given.model_base_path, "num_versions": "1"}
if given.model_config_file:
    # Its own parser would load TensorFlow a second time. A test checks the file with that one.
    model |= re.findall(r'^\s*(\w+): "?([^"\s]+)', given.model_config_file.read_text(), re.MULTILINE)

options = [
    "--name",
    model["name"],
    "--keep",
    model["num_versions"],
    "--host",
    "0.0.0.0",
    "--port",
    given.port,
]
os.execv(sys.executable, [sys.executable, "-m", "slatewise", "serve-models", model["base_path"], *options])
