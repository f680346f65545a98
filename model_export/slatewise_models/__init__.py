"""All that imports TensorFlow: networks, training, export and the local model server."""
