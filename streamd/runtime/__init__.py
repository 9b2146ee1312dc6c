"""The only importer of ONNX Runtime: providers, sessions, state pools and the cache of built graphs."""

import os

# ONNX Runtime reports to Microsoft unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
