"""The parts of `steering.py`: what is known of languages, and how a search is held to one and to its terms."""
