"""What every model needs that streams by encoding its newest audio again, whatever the length of its positions."""
