# NVIDIA's KumoTabular: model.size is small, medium or large.
name: kumo
