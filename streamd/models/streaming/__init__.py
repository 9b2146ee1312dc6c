"""What every model needs that streams by encoding its newest audio again."""
