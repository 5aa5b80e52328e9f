"""TFLite models: `read` describes every subgraph, and `read_graph` gives the main one to run."""

from quantkit.models.tflite.constants import read_constant
from quantkit.models.tflite.description import read
from quantkit.models.tflite.graph import read_graph

__all__ = ["read", "read_constant", "read_graph"]
