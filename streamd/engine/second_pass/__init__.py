"""A larger model that hears finished segments again. docs/second-pass.md explains the method."""
