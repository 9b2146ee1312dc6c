"""Numbers, amounts, dates, times, codes and addresses as people write them, and hiding those that are secret."""
