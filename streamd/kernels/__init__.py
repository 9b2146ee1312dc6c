"""The parts from which models' CPU programs are made. docs/kernels.md explains how they work."""
