"""Labels words by voice, between a model's steps and the captions."""
