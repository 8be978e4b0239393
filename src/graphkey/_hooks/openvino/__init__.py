"""OpenVINO's `compile_model` through the cache."""
